"""The pool of KV blocks. A block is only a number here; the runner holds the tensors."""

from collections.abc import Iterable


class BlockPool:
    """Counts each block's owners. A block is free again when its last owner lets go."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.owners = [0] * size
        self.free = list(reversed(range(size)))  # taken from the end

    def allocate(self, count: int) -> list[int]:
        if count > len(self.free):
            raise MemoryError(f"{count} blocks are wanted, and {len(self.free)} are free.")
        blocks = self.free[: -count - 1 : -1]
        del self.free[len(self.free) - count :]
        return self.share(blocks)

    def share(self, blocks: list[int]) -> list[int]:
        """Add an owner to each block. Returns that owner's own copy of the list."""
        owners = self.owners
        for block in blocks:
            owners[block] += 1
        return blocks.copy()

    def release(self, blocks: Iterable[int]) -> None:
        owners, free = self.owners, self.free
        for block in blocks:
            owners[block] = left = owners[block] - 1
            if not left:
                free.append(block)
