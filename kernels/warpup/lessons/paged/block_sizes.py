"""The experiment `decode-steps`: this chapter's kernel by block size, and the steps before it."""

from functools import partial

import torch

from warpup.lessons.decode.experiments import (
    CASES,
    HEAD_SIZE,
    HEADS,
    KV_HEADS,
    Kernel,
    describe,
    inputs_for,
    splits,
    step,
    steps,
)
from warpup.measure.experiments import Experiment
from warpup.measure.figures import Figure, Figures, timed
from warpup.measure.graph_timing import race
from warpup.measure.rates import gigabytes_per_second
from warpup.measure.recordings import Recording, Row
from warpup.notebook.launcher import triton_step
from warpup.ops.paged.reference import contiguous

BLOCK_SIZES = (1, 4, 16, 64, 256)


def time_block_sizes(paged: Kernel) -> list[Row]:
    """The same keys and values, in shuffled blocks of each size, beside the step `split`."""
    q, k, v, kv_lens = contiguous(inputs_for(shape := CASES["many"]))
    calls = {}
    for size in BLOCK_SIZES:
        caches = [x.transpose(1, 2).reshape(-1, size, KV_HEADS, HEAD_SIZE) for x in (k, v)]
        order = torch.randperm(len(caches[0]), generator=torch.Generator().manual_seed(0))
        order = order.to(q.device)
        table = order.argsort().int().view(len(q), -1)
        calls[str(size)] = partial(paged, q, *(cache[order] for cache in caches), table, kv_lens)
    calls["contiguous"] = partial(step("split"), q, k, v, kv_lens)
    return race(calls, {}, describe(shape, part="blocks"))


def _every_step() -> list[Row]:
    rows = [row for case in CASES for row in steps([step("per_head"), step("grouped")], case)]
    return (
        rows + splits(step("split")) + time_block_sizes(triton_step(f"{__package__}.steps.paged"))
    )


def _figures(recording: Recording) -> Figures:
    """`requested` counts the repeated reads of `per_head`, and `each` is one program's speed."""
    found = {part: timed(recording.by_name(part=part)) for part in (*CASES, "splits", "blocks")}
    for case, (batch, _) in CASES.items():
        speeds = {
            name: gigabytes_per_second(row) for name, row in recording.by_name(part=case).items()
        }
        found[case]["per_head"]["requested"] = Figure(speeds["per_head"] * HEADS / KV_HEADS, "GB/s")
        found[case]["grouped"]["each"] = Figure(speeds["grouped"] / (batch * KV_HEADS), "GB/s")
    return found


DECODE_STEPS = Experiment("decode-steps", _every_step, figures=_figures)
