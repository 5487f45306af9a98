"""The roofline chapter's experiment: the roofs, a GPT's layer in both phases, and a GELU."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from warpup.lessons.roofline.layer_arithmetic import crossing_batch
from warpup.lessons.roofline.steps import gpt_block
from warpup.measure import roofs
from warpup.measure.card import benchmark_device, benchmark_dtype
from warpup.measure.experiments import Experiment
from warpup.measure.figures import Figure, Figures
from warpup.measure.profiler import roofline
from warpup.measure.recordings import Recording, Row, median_ms
from warpup.measure.roofline_result import Operator, Roofline
from warpup.runtime.arguments import dtype_name

PHASES = {"prefill": gpt_block.prefill, "decode": gpt_block.decode}
PARTS = ("linear", "attention", "rest", "all")
GELU_SHAPE = (2048, 49_152)  # what GPT-3's GELU sees of a prompt of 2,048 tokens


@dataclass(frozen=True)
class Case:
    model: str
    phase: str
    batch: int
    length: int

    def __post_init__(self) -> None:
        for value, known in ((self.model, gpt_block.MODELS), (self.phase, PHASES)):
            if value not in known:
                raise ValueError(f"{value!r} is not one of {', '.join(known)}.")
        if min(self.batch, self.length) < 1:
            raise ValueError(
                f"batch and length must be 1 or more; got {self.batch}, {self.length}."
            )


CASES = [
    Case(model, *shape)
    for model in gpt_block.MODELS
    for shape in (
        *(("prefill", 1, length) for length in (16, 64, 256, 1024)),
        *(("decode", batch, 256) for batch in (1, 8, 64, 512)),
        ("decode", 1, 1024),
        ("decode", 64, 1024),
    )
] + [Case("GPT-3", "prefill", 1, 2048), Case("GPT-3", "decode", 64, 2048)]


def gelu_by_steps(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(0.79788456 * (x + 0.044715 * x**3)))


def gelu_fused(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def _operator_rows(result: Roofline, **settings: object) -> list[Row]:
    def row(op: Operator) -> Row:
        fields = asdict(op)
        samples = fields.pop("samples")
        return settings | fields | ({"ms": samples} if samples else {"skipped": op.untimed})

    return [row(op) for op in result.operators]


def roof_rows(device: torch.device, dtype: torch.dtype) -> list[Row]:
    found = {"memory": roofs.memory_roof(device)}
    found |= {dtype_name(d): roofs.compute_roof(device, d) for d in (dtype, torch.float32)}
    return [{"roof": name, "amount": r.amount, "ms": list(r.samples)} for name, r in found.items()]


def _case_rows(case: Case, device: torch.device, dtype: torch.dtype) -> list[Row]:
    block = gpt_block.block_of(case.model, device, dtype)
    inputs = PHASES[case.phase](block, case.batch, case.length)
    roofline(block, *inputs)  # the first kernels after a large allocation can run slow
    return _operator_rows(roofline(block, *inputs), **asdict(case))


def case_rows(cases: Iterable[Case], device: torch.device, dtype: torch.dtype) -> list[Row]:
    found = []
    for case in cases:
        try:
            found += _case_rows(case, device, dtype)
        except torch.OutOfMemoryError:
            found += [asdict(case) | {"skipped": "does not fit in this GPU's memory"}]
    return found


def gelu_rows(
    functions: Iterable[Callable[[Tensor], Tensor]], device: torch.device, dtype: torch.dtype
) -> list[Row]:
    x = torch.randn(GELU_SHAPE, device=device, dtype=dtype)
    return [row for f in functions for row in _operator_rows(roofline(f, x), function=f.__name__)]


def this_gpu() -> tuple[torch.device, torch.dtype]:
    return torch.device("cuda", torch.cuda.current_device()), benchmark_dtype()


def _rows() -> list[Row]:
    on = this_gpu()
    return roof_rows(*on) + gelu_rows([gelu_by_steps, gelu_fused], *on) + case_rows(CASES, *on)


def rates(recording: Recording) -> dict[str, float]:
    """The roofs: bytes a second under "memory", and FLOPs a second under each dtype's name."""
    return {r["roof"]: 1e3 * r["amount"] / median_ms(r) for r in recording.rows if "roof" in r}


def replay(recording: Recording, **settings: object) -> Roofline:
    """The result that `roofline` gave for one case or function. KeyError if there was none."""
    fields = ("module", "name", "shapes", "dtype", "device", "flops", "bytes")
    operators = [
        Operator(*(r[f] for f in fields), r.get("ms", []), r["calls"], r["uncounted"], r["untimed"])  # type: ignore[call-arg]
        for r in recording.where(**settings)
        if "name" in r
    ]
    if not operators:
        raise KeyError(settings)
    peaks = rates(recording)
    bandwidth = peaks.pop("memory")
    used = {name: peak for name, peak in peaks.items() if any(op.dtype == name for op in operators)}
    return Roofline(operators[0].device, str(recording.machine.card), bandwidth, used, operators)


def part_of(op: Operator) -> str:
    if op.name.startswith("attention"):
        return "attention"
    return "linear" if op.name in ("addmm", "mm") else "rest"


def only(result: Roofline, part: str) -> Roofline:
    """The operators of one of the PARTS of a layer."""
    chosen = [op for op in result.operators if part in ("all", part_of(op))]
    if not chosen:
        raise KeyError(part)
    return Roofline(result.device, result.device_name, result.bandwidth, result.peaks, chosen)


def floor_ms(result: Roofline) -> float:
    return sum(op.calls * max(result.floors(op).values(), default=0) for op in result.operators)


def _rehearsal() -> object:
    """The kernels are PyTorch's. What is ours is the workload, and each operator's counts."""
    on = benchmark_device(), benchmark_dtype()
    rows = gelu_rows([gelu_by_steps, gelu_fused], *on) + case_rows(CASES, *on)
    counts = [(row["flops"], row["bytes"], row["calls"]) for row in rows]
    return counts, roofs.COPY_BYTES["cuda"], roofs.SIDES["cuda"]


def _quantities(result: Roofline, whole: Roofline) -> Figures:
    return {
        "ms": Figure(result.ms, "ms"),
        "us": Figure(1e3 * result.ms, "µs"),
        "tflops": Figure(result.flops / result.ms / 1e9, "TFLOP/s"),
        "gbs": Figure(result.bytes / result.ms / 1e6, "GB/s"),
        "roof": Figure(floor_ms(result) / result.ms, "%"),
        "share": Figure(result.ms / whole.ms, "%"),
    }


def _figures(recording: Recording) -> Figures:
    """A layer's are under MODEL.PHASE.BATCHxLENGTH.PART, as in GPT-3.decode.1x1024.linear."""
    peaks = rates(recording)
    bandwidth = peaks.pop("memory")
    steps, fused = (replay(recording, function=f.__name__) for f in (gelu_by_steps, gelu_fused))
    layers: dict[str, Any] = {model: {phase: {} for phase in PHASES} for model in gpt_block.MODELS}
    for case in CASES:
        if "name" in recording.where(**asdict(case))[0]:  # or it did not fit
            whole = replay(recording, **asdict(case))
            layers[case.model][case.phase][f"{case.batch}x{case.length}"] = {
                part: _quantities(only(whole, part), whole) for part in PARTS
            }
    ridge = max(peaks.values()) / bandwidth  # that of 16 bits
    for model, shape in gpt_block.MODELS.items():
        if batch := crossing_batch(shape["width"], ridge, itemsize=2, weight_size=2):
            layers[model]["crossing"] = Figure(batch)
    return {
        "bandwidth": Figure(bandwidth / 1e9, "GB/s"),
        "peak": {dtype: Figure(peak / 1e12, "TFLOP/s") for dtype, peak in peaks.items()},
        "ridge": {dtype: Figure(peak / bandwidth) for dtype, peak in peaks.items()},
        "gelu": {"gain": Figure(steps.ms / fused.ms, "times")},
        **layers,
    }


EXPERIMENTS = [Experiment("roofline", _rows, rehearsal=_rehearsal, figures=_figures)]
