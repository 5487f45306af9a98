"""Hopper's `wgmma`, in which four warps multiply a 64-row matrix by one in shared memory."""

import re
from functools import lru_cache

import numpy as np

from warpup.hardware.cards import WARP_SIZE
from warpup.simulator import bulk
from warpup.simulator.batch import BlockBatch
from warpup.simulator.faults import Unsupported
from warpup.simulator.instructions.fragments import (
    BITS,
    check_whole_warps,
    kinds_of,
    numbers,
    product,
    read_registers,
    rounded,
    write_registers,
)
from warpup.simulator.operands import Action, Operands
from warpup.simulator.ptx import Instruction
from warpup.simulator.tensor_maps import PIECE, swizzled
from warpup.simulator.values import FLOAT8, Array, some
from warpup.simulator.warpgroups import WARPGROUP, Warpgroups

SWIZZLES = (0, 128, 64, 32)  # by a descriptor's top two bits
FP8_BITS = 13  # after the point, that a sum of fp8 products keeps
_LEAST_EXPONENT = {"e4m3": -6, "e5m2": -14, "f32": -126, "f16": -14}


@lru_cache(maxsize=4096)
def pieces(descriptor: int, rows: int, transposed: bool) -> Array:
    """The addresses of an operand's 16-byte pieces. Each row of the matrix has two, along k. In a
    `transposed` one, each k has a piece for every 8 rows."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    swizzle = SWIZZLES[descriptor >> 62]
    outer, inner = np.indices((16, rows // 8) if transposed else (rows, 2))
    if not swizzle:  # the matrix is made of 8 x 16-byte cores, each in one stretch
        along_k, along_rows = (outer // 8, inner) if transposed else (inner, outer // 8)
        return np.asarray(start + along_k * leading + along_rows * stride + outer % 8 * PIECE)
    atoms, within = np.divmod(inner * PIECE, swizzle)
    address = start + outer // 8 * stride + outer % 8 * swizzle + within + atoms * leading
    return swizzled(address, swizzle, descriptor >> 49 & 7)


def _matrix(data: Array, kind: str, transposed: bool) -> Array:
    """(rows, k), from its pieces."""
    values = numbers(np.ascontiguousarray(data).view(np.uint32).reshape(len(data), -1), kind)
    return values.T if transposed else values


def _exponents(x: Array, kind: str) -> Array:
    return np.where(x == 0, -1000, np.maximum(np.frexp(x)[1] - 1, _LEAST_EXPONENT[kind]))


def _fp8_sum(a: Array, b: Array, c: Array, kinds: list[str]) -> Array:
    """Hopper lines up the 32 products and the old sum by the largest exponent among them, and cuts
    each off 13 bits after the point. It then cuts their sum to that many bits too."""
    terms = np.concatenate([a[:, None] * b, c[..., None]], axis=2, dtype=np.float64)
    exponents = (_exponents(a, kinds[1])[:, None] + _exponents(b, kinds[2])).max(axis=2)
    unit = np.exp2(np.maximum(exponents, _exponents(c, kinds[0])).clip(-200) - FP8_BITS)
    total = np.trunc(terms / unit[..., None]).sum(axis=2) * unit
    if kinds[0] == "f16":
        return np.asarray(total)
    fraction, exponent = np.frexp(total)
    return np.asarray(np.ldexp(np.trunc(np.ldexp(fraction, FP8_BITS + 1)), exponent - FP8_BITS - 1))


def _multiply(instruction: Instruction, operands: Operands) -> Action:
    flags, (targets, a_given, b_given, add, *options) = instruction.flags, instruction.operands
    if "sp" in flags or len(kinds := kinds_of(flags)) != 3 or "b1" in kinds:
        raise Unsupported
    (out, a_kind, b_kind), n = kinds, int(re.findall(r"m64n(\d+)k", instruction.opcode)[0])
    in_registers, sign = isinstance(a_given, list), np.prod(options[:2], dtype=int)
    a_turned, b_turned = map(bool, [0, 0, *options[2:]][-2:])
    writers = [operands.writer(item, instruction) for item in targets]
    c_readers = [operands.reader(item, "b32") for item in targets]
    a_readers = [operands.reader(item, "b32") for item in a_given] if in_registers else []
    descriptors = [operands.reader(item, "u64") for item in (a_given, b_given)[in_registers:]]
    adds, depth = operands.reader(add, "pred"), 256 // BITS[a_kind]

    def fetch(batch: BlockBatch, teams: list[list[int]]) -> tuple[list[list[Array]], int]:
        """For each warpgroup, the bytes of its operands in shared memory."""
        given, running = (
            [batch.spread(read(batch)) for read in descriptors],
            batch.by_warp(batch.spread(batch.running)),
        )
        threads, rows = [], []
        for row, team in teams:
            warps = np.flatnonzero(running[row, 4 * team : 4 * team + 4, 0])
            first, last = (WARP_SIZE * (4 * team + warps[[0, -1]])).tolist()
            b = pieces(int(given[-1][row, first]), n, b_turned)
            parts = [(b, first), (b, last)]  # every warp reads all of B, and its own rows of A
            if not in_registers:
                a = pieces(int(given[0][row, first]), 64, a_turned)
                own = np.indices(a.shape)[1] // 2 if a_turned else np.indices(a.shape)[0] // 16
                parts.append((a, (WARPGROUP * team + WARP_SIZE * own).clip(first, last)))
            for address, thread in parts:
                rows.append(
                    bulk.shared_rows(
                        batch, (row, first), row, address.ravel(), "wgmma reads"
                    ).reshape(address.shape)
                )
                threads.append(np.broadcast_to(row * batch.shape[1] + thread, address.shape))
        flat = [np.concatenate([each.ravel() for each in arrays]) for arrays in (threads, rows)]
        data, stamp = bulk.read_shared(batch, *flat)
        cut = np.split(data, np.cumsum([each.size for each in rows])[:-1])
        found = [part.reshape(len(each), -1) for part, each in zip(cut, rows, strict=True)]
        count = len(found) // len(teams)
        return [found[at + 1 : at + count] for at in range(0, len(found), count)], stamp

    def run(batch: BlockBatch) -> None:
        check_whole_warps(batch)
        whole = batch.shape[1] // WARPGROUP * WARPGROUP  # a producer may be one warp more
        if some(spare := batch.running & (batch.thread_index >= whole)):
            batch.fault(
                "Divergent warp: wgmma needs a whole warpgroup, of 128 threads.", batch.first(spare)
            )
        state: Warpgroups = batch.units["wgmma"]
        state.keep_together(batch)
        running, shape = batch.spread(batch.running), (batch.shape[0], -1, WARPGROUP)
        teams = np.argwhere(running[:, :whole].reshape(shape).any(axis=2)).tolist()
        bits = read_registers(batch, c_readers)
        _check_fenced(batch, state, bits, in_registers)
        fetched, stamp = fetch(batch, teams)
        # A warp has 16 rows. In each 8 x 8 tile, lane 4 * row + i has columns 2i and 2i + 1.
        c = numbers(bits[:, :whole], out).reshape(batch.shape[0], -1, 4, 8, 4, n // 8, 2, 2)
        d, keeps = np.zeros(c.shape), batch.spread(adds(batch))
        held = numbers(read_registers(batch, a_readers), a_kind) if in_registers else c
        for (row, team), (b_bytes, *a_bytes) in zip(teams, fetched, strict=True):
            b = _matrix(b_bytes, b_kind, b_turned)
            if in_registers:
                tiles = held[row, WARPGROUP * team :][:WARPGROUP].reshape(4, 8, 4, 2, 2, -1)
                a = tiles.transpose(0, 4, 1, 3, 2, 5).reshape(64, depth)
            else:
                a = _matrix(a_bytes[0], a_kind, a_turned)
            old = c[row, team].transpose(0, 4, 1, 3, 2, 5).reshape(64, n)
            kept = keeps[row, WARPGROUP * team :][:WARPGROUP:WARP_SIZE].repeat(16)
            old = np.where(kept[:, None], old, 0)
            if a_kind in FLOAT8:
                total = _fp8_sum(sign * a, b, old, kinds)
            else:
                total = sign * product(a, b.T, flags) + old
            d[row, team] = total.reshape(4, 2, 8, n // 8, 4, 2).transpose(0, 2, 4, 3, 1, 5)
        results = d.reshape(batch.shape[0], whole, -1)
        if whole < batch.shape[1]:
            results = np.pad(results, ((0, 0), (0, batch.shape[1] - whole), (0, 0)))
        write_registers(batch, writers, rounded(results, out, flags))

        state.queue.issue(stamp, running)
        state.mark(state.writing, targets, running, np.array(stamp))
        state.mark(state.reading, a_given if in_registers else [], running, np.array(stamp))
        state.results[:] = [(running, read_registers(batch, c_readers)), *state.results[:3]]
        batch.signal("wgmma")

    return run


def _check_fenced(batch: BlockBatch, state: Warpgroups, bits: Array, in_registers: bool) -> None:
    """With no fence since the last wait, it may only go on from the last wgmma's own results."""
    bare = batch.running & ~state.fenced
    for threads, results in state.results if some(bare) and not in_registers else ():
        if results.shape == bits.shape:
            bare = bare & ~(threads & (results == bits).all(axis=2))
    if some(bare):
        batch.report(
            "Missing wgmma.fence: one must come before the first wgmma, and again before any whose "
            "registers the warp has used since.",
            batch.first(bare),
        )


def _control(instruction: Instruction, operands: Operands) -> Action:
    form = instruction.flags[0]

    def run(batch: BlockBatch) -> None:
        check_whole_warps(batch)
        state: Warpgroups = batch.units["wgmma"]
        state.keep_together(batch)
        if form == "fence":
            state.fenced = state.fenced | batch.running
        elif form == "commit_group":
            state.queue.commit(batch)
        elif state.queue.wait(batch, instruction.operands[0]):
            state.fenced = state.fenced & ~batch.running
            batch.signal("wgmma done")
        batch.ordering.synchronise(batch.active, "warp")

    return run


def _set_registers(instruction: Instruction, operands: Operands) -> Action:
    def run(batch: BlockBatch) -> None:
        check_whole_warps(batch)
        state: Warpgroups = batch.units["wgmma"]
        state.asked = np.where(batch.running, instruction.operands[0], state.asked)
        state.asked_on = batch.step.line if "inc" in instruction.flags else state.asked_on

    return run


DECODERS = {"wgmma.mma_async": _multiply, "wgmma": _control, "setmaxnreg": _set_registers}
