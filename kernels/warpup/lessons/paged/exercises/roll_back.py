"""Cuts a sequence short, and gives back the blocks that it no longer needs."""


def roll_back(
    table: list[int], length: int, block_size: int, owners: list[int], free: list[int]
) -> None:
    # Keep the first `length` tokens. Change `table`, `owners` and `free` in place.
    # BEGIN SOLUTION
    # START: del table[length // block_size :]  # Your code here: this has two faults.
    keep = (length + block_size - 1) // block_size
    while len(table) > keep:
        block = table.pop()
        owners[block] -= 1
        if owners[block] == 0:
            free.append(block)
    # END SOLUTION
