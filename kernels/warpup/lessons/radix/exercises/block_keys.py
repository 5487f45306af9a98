"""Names each whole block, so that a dictionary can stand in for the tree."""


def block_keys(tokens: list[int], block_size: int) -> list[int]:
    keys: list[int] = []
    for end in range(block_size, len(tokens) + 1, block_size):
        block = tuple(tokens[end - block_size : end])
        # BEGIN SOLUTION
        # START: keys.append(hash(block))  # Mend this line.
        keys.append(hash((keys[-1] if keys else 0, block)))
        # END SOLUTION
    return keys
