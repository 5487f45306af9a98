"""A budget of time in place of a budget of tokens."""

from warpup.serving.costs import CostModel


def longest_chunk(cost: CostModel, decodes: list, start: int, prompt: int, limit_ms: float) -> int:
    # `decodes` is a list of (count, start, end), as cost.ms takes. Return a number of tokens.
    # BEGIN SOLUTION
    # START: return min(512, prompt - start)  # Your code here.
    low, high = 0, prompt - start
    while low < high:
        size = (low + high + 1) // 2
        if cost.ms([*decodes, (1, start, start + size)]) <= limit_ms:
            low = size
        else:
            high = size - 1
    return low
    # END SOLUTION
