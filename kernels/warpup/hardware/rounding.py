"""Sizes, rounded up to whole units."""


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def next_power_of_2(size: int) -> int:
    """The smallest that is at least `size`."""
    return 1 << (size - 1).bit_length()
