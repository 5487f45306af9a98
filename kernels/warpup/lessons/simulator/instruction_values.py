"""The operands for each instruction: special values in every pairing, then random ones."""

import struct
from functools import cache
from random import Random

import numpy as np
from numpy.typing import NDArray

SPECIALS, CASES = 32, 2048  # the first SPECIALS squared cases pair the special values
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}  # exponent and fraction


def _special_floats(exponent: int, fraction: int) -> list[int]:
    one, infinity, unit = (
        (2 ** (exponent - 1) - 1) << fraction,
        (2**exponent - 1) << fraction,
        1 << fraction,
    )
    sizes = [
        0,
        1,
        unit - 1,
        unit,
        one - unit,
        one - 1,
        one,
        one + 1,
        one + unit // 2,
        one + 5 * unit // 4,
    ]
    sizes += [min(one + power * unit, infinity - unit) for power in (31, 63)] + [
        infinity - 1,
        infinity,
    ]
    sign = 1 << (exponent + fraction)
    nans = [sign - 1, infinity + 1, infinity + unit // 2 + 5, sign + infinity + unit // 2]
    return [*sizes, *(sign + size for size in sizes), *nans]


def _random_float(random: Random, exponent: int, fraction: int) -> int:
    """Of any size, near a whole number's, or tiny. Many end in zeros, so that ties occur."""
    middle = 2 ** (exponent - 1) - 1
    near = [
        random.randrange(2**exponent),
        middle + random.randint(-4, 4),
        middle + random.randint(-30, 66),
        random.randrange(3),
    ]
    power = min(max(random.choice([*near, near[1], near[1]]), 0), 2**exponent - 2)
    zeros = random.choice([0, 0, random.randrange(fraction)])
    digits = random.getrandbits(fraction) >> zeros << zeros
    return random.getrandbits(1) << (exponent + fraction) | power << fraction | digits


def _special_integers(bits: int) -> list[int]:
    edges = [2**power + step for power in (7, 8, 15, 16, 24, 31, 32, 53) for step in (-1, 0, 1)]
    top = 2 ** (bits - 1)
    return [value % 2**bits for value in [0, 1, 2, -1, -2, top - 1, top, top + 1, *edges]]


def _random_integer(random: Random, bits: int) -> int:
    value = random.getrandbits(random.choice([bits, random.randint(1, bits)]))
    return value * random.choice([1, -1]) % 2**bits


def _column(kind: str, position: int, random: Random) -> list[int]:
    lanes = [case % 32 for case in range(CASES)]
    if kind in ("halves", "alternate"):  # the mask of the group that each lane is in
        groups = [lane // 16 if kind == "halves" else lane % 2 for lane in lanes]
        masks = (0xFFFF, 0xFFFF0000) if kind == "halves" else (0x55555555, 0xAAAAAAAA)
        return [masks[group] for group in groups]
    if kind == "runs" or kind.startswith("few"):  # now and then a whole warp or block agrees
        choices = (
            [0, 1] if kind == "runs" else [_random_integer(random, int(kind[4:])) for _ in range(4)]
        )
        column: list[int] = []
        while len(column) < CASES:
            column += [random.choice(choices)] * random.choice([1, 1, 1, 1, 2, 3, 5, 150])
        return column[:CASES]
    if kind == "pred":
        return [random.getrandbits(1) for _ in lanes]
    if kind == "count":
        return [
            random.choice(
                [
                    random.randrange(70),
                    random.randrange(34),
                    255,
                    256,
                    2**32 - 1,
                    random.randrange(34),
                ]
            )
            for _ in lanes
        ]
    if kind.endswith("x2"):
        low, high = (_column(kind[:-2], position + shift, random) for shift in (0, 1))
        return [a | b << 16 for a, b in zip(low, high, strict=True)]
    if kind in FLOATS:
        special = _special_floats(*FLOATS[kind])
        rest = [_random_float(random, *FLOATS[kind]) for _ in range(CASES - SPECIALS**2)]
    else:
        special = _special_integers(int(kind[1:]))
        rest = [_random_integer(random, int(kind[1:])) for _ in range(CASES - SPECIALS**2)]
    pairs = [divmod(case, SPECIALS) for case in range(SPECIALS**2)]
    return [special[(*pair, random.randrange(SPECIALS))[min(position, 2)]] for pair in pairs] + rest


@cache
def operands(kinds: tuple[str, ...]) -> NDArray[np.uint64]:
    """(4, CASES): the bits of a, b, c and e. Python's generator gives the same on every version."""
    columns = np.zeros((4, CASES), np.uint64)
    for position, kind in enumerate(kinds):
        columns[position] = _column(kind, position, Random(f"{kind} {position}"))
    if kinds in (("f32",) * 3, ("f64",) * 3):  # c cancels a * b, or all but its rounding error
        dtype = np.dtype(f"f{int(kinds[0][1:]) // 8}")
        a, b = columns[:2, -256:].astype(f"u{dtype.itemsize}").view(dtype)
        with np.errstate(all="ignore"):
            columns[2, -256:] = (-(a * b)).view(f"u{dtype.itemsize}")
    if kinds == ("f32",) * 3:  # rounding this twice gives another result
        columns[:3, -1] = struct.unpack("3I", struct.pack("3f", 1 + 2**-12, 1 + 2**-12, 2**-80))
    return columns
