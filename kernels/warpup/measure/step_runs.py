"""Single steps of the engine, by the wall clock: their costs, the stall, and their kernels.

Sequences start in mid-flight, on a cache of random numbers, which take as long to read as any.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from warpup.measure.card import small_card
from warpup.measure.engine_runs import free_memory, random_engine, wall_ms
from warpup.measure.recordings import Row
from warpup.serving.engine import Engine
from warpup.serving.scheduler import Policy

SAMPLES = 3
STREAMS, CONTEXT, PROMPT = 32, 1024, 8192  # the stall's decodes, their length, and its long prompt
STALLS = (("prefill-first", 2048), ("stall-free", 2048), ("stall-free", 512))
BUDGETS = (256, 512, 1024, 2048, 8192)
# Each is (decodes, their context, a chunk's tokens, the tokens before that chunk).
PROFILED = ((1, 1024, 0, 0), (16, 1024, 0, 0), (256, 1024, 0, 0), (0, 0, 2048, 0))
COSTED = (
    *product((1, 4, 13, 32, 64, 100, 180, 256), (200, 1000, 4000, 16_000), [0], [0]),
    *product([0], [0], (32, 128, 300, 512, 700, 1024, 1500, 2048, 4096, 8192), (0, 4096)),
    *product([0], [0], (512, 2048), (16_384, 32_768)),
    *(
        (decodes, context, budget - decodes, before)
        for decodes, context in ((16, 8000), (64, 2000), (200, 1000))
        for budget, before in product((512, 2048), (0, 4096))
    ),
)


def _engine(model: str) -> Engine:
    engine = random_engine(model, prefix_cache=False)
    for layer in engine.runner.cache:
        layer.normal_()
    return engine


def _prompt(engine: Engine, length: int) -> list[int]:
    return list(
        np.random.default_rng(0).integers(engine.model.shape.vocabulary, size=length).tolist()
    )


def _start(engine: Engine, decodes: int, context: int) -> None:
    """Leave only `decodes` sequences, each with `context` tokens that count as computed."""
    scheduler = engine.scheduler
    for generation in list(engine._generations.values()):
        engine.abort(generation)
    scheduler.policy = Policy(token_budget=2**30)
    prompt = _prompt(engine, context)
    for _ in range(decodes):
        engine.submit(prompt, max_new_tokens=1024)
    for token, sequence in enumerate(scheduler.advance(scheduler.schedule())):
        sequence.tokens.append(token)


def _chunks(engine: Engine) -> list[list[int]]:
    counts = Counter((start, end) for _, start, end in engine.batch.chunks)
    return [[count, *chunk] for chunk, count in counts.items()]


def _repeat(engine: Engine, decodes: int, context: int, chunk: int, before: int) -> Iterator[float]:
    """The times of one kind of step, again and again. The first may include a capture."""
    _start(engine, decodes, context)
    scheduler = engine.scheduler
    if chunk:
        engine.submit(_prompt(engine, before + chunk + 1), max_new_tokens=1)
        scheduler.schedule()  # admits it
    scheduler.policy = Policy(token_budget=decodes + chunk)
    while True:
        if chunk:
            scheduler.running[-1].sequences[0].computed = before
        yield wall_ms(engine.step)


def _samples(times: Iterator[float]) -> list[float]:
    return [next(times) for _ in range(2 + SAMPLES)][2:]


def _fits(engine: Engine, decodes: int, context: int, chunk: int, before: int) -> bool:
    room = 0.9 * engine.memory.pool.size * engine.memory.block_size
    return decodes * (context + 32) + chunk + before < room and decodes + bool(chunk) <= 256


def _models() -> tuple[str, ...]:
    return ("0.6B",) if small_card() else ("0.6B", "7B")


def _costs(model: str) -> list[Row]:
    engine = _engine(model)
    sizes = {
        "weight_bytes": engine.model.weight_bytes,
        "kv_bytes_per_token": engine.model.kv_bytes_per_token,
        "card_bytes": torch.cuda.get_device_properties().total_memory,
    }
    rows = [{"model": model, "name": "sizes", **sizes}]
    for kind in COSTED:
        if _fits(engine, *kind):
            ms = _samples(_repeat(engine, *kind))
            rows.append({"model": model, "name": "step", "chunks": _chunks(engine), "ms": ms})
    return rows


def costs() -> list[Row]:
    rows = [row for model in _models() for row in _costs(model)]
    free_memory()
    return rows


def _arrival(engine: Engine, policy: Policy, decodes: int, margin: int) -> list[Row]:
    """`margin` steps of decodes, then the long prompt's prefill, and then as many again."""

    def step() -> Row:
        ms = wall_ms(engine.step)
        return {"chunks": _chunks(engine), "ms": ms}

    _start(engine, decodes, CONTEXT)
    engine.scheduler.policy = policy
    steps = [step() for _ in range(margin)]
    arrival = engine.submit(_prompt(engine, PROMPT), max_new_tokens=1)
    while not arrival.done:
        steps.append(step())
    return steps + [step() for _ in range(margin)]


def stall() -> list[Row]:
    """Each case runs once beforehand, to capture its graphs."""
    engine, rows = _engine(model := _models()[-1]), []
    for batching, budget in STALLS:
        policy = Policy(batching, budget)
        _, steps = (_arrival(engine, policy, STREAMS, margin=8) for _ in range(2))
        sizes = {"decodes": STREAMS, "context": CONTEXT, "prompt": PROMPT, "steps": steps}
        rows.append({"name": "stall", "batching": batching, "token_budget": budget, **sizes})
    for budget in BUDGETS:
        policy = Policy("stall-free", budget)
        _, *runs = (_arrival(engine, policy, 0, margin=0) for _ in range(1 + SAMPLES))
        ms = [round(sum(step["ms"] for step in steps), 4) for steps in runs]
        rows.append({"name": "prefill", "token_budget": budget, "prompt": PROMPT, "ms": ms})
    del engine
    free_memory()
    return [{"model": model, **row} for row in rows]


def _kernels(times: Iterator[float]) -> list[list[object]]:
    """Each kernel's name, launches and milliseconds in one step."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(SAMPLES):
            next(times)
    return [
        [event.key[:80], event.count / SAMPLES, round(event.device_time_total / SAMPLES / 1000, 5)]
        for event in profiler.key_averages()
        if event.device_type == torch.autograd.DeviceType.CUDA
    ]


def _profiles(model: str) -> list[Row]:
    engine, rows = _engine(model), []
    graphs = engine.runner.graphs
    kinds = [kind for kind in PROFILED if _fits(engine, *kind)]
    for kind in kinds:
        steps = partial(_repeat, engine, *kind)
        engine.runner.graphs = None
        eager = _samples(steps())
        engine.runner.graphs = graphs
        sizes = {"decodes": kind[0], "context": kind[1], "chunk": kind[2]}
        rows.append({"model": model, **sizes, "eager_ms": eager, "ms": _samples(steps())})
    for row, kind in zip(rows, kinds, strict=True):  # last, because the profiler slows launches
        next(times := _repeat(engine, *kind))
        row["kernels"] = _kernels(times)
    return rows


def profiles() -> list[Row]:
    rows = _profiles("0.6B")
    free_memory()
    return rows
