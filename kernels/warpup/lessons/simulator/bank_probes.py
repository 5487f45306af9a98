"""Single shared-memory accesses of the less common kinds, to check the bank rule on hardware."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from warpup.hardware.banks import IDLE, count_wavefronts
from warpup.runtime.cuda_kernel import CudaKernel, kernel_file
from warpup.runtime.target import simulate

LANES = np.arange(32)
REGISTERS = {1: "%0", 2: "{%0, %1}", 4: "{%0, %1, %2, %3}"}


class Probe(NamedTuple):
    kind: str  # the row of the appendix's table
    instruction: str  # PTX; %4 is the shared address and %5 a global one
    op: str
    width: int
    addresses: list[int]


def _plain(op: str, width: int) -> str:
    count = max(width // 4, 1)
    suffix = f"v{count}.u32" if count > 1 else f"u{8 * width}"
    operands = (REGISTERS[count], "[%4]")
    name, operands = ("ld", operands) if op == "load" else ("st", operands[::-1])
    return f"{name}.volatile.shared.{suffix} {', '.join(operands)};"


def probes() -> list[Probe]:
    random = np.random.default_rng(0)
    result = []

    def patterns(width: int) -> list[np.ndarray]:  # a row, a column, a mild conflict, and no order
        scattered = random.permutation(2048 // width)[:32]
        return [width * LANES, 128 * LANES, 2 * max(width, 4) * LANES, width * scattered]

    for op in ("load", "store"):
        for width in (1, 2):
            for row in patterns(width):
                result.append(Probe("1 and 2 bytes", _plain(op, width), op, width, row.tolist()))
        for width in (4, 8, 16):
            along, column, _, scattered = patterns(width)
            for row, active in [
                (along, LANES == 9),
                (along, LANES < 16),
                (along, LANES % 2 == 0),
                (along, LANES % 8 < 3),
                (column, LANES < 5),
                (column, LANES % 4 == 0),
                (scattered, random.random(32) < 0.6),
            ]:
                addresses = np.where(active, row, IDLE).tolist()
                result.append(Probe("idle lanes", _plain(op, width), op, width, addresses))
    for count, trans in ((1, ""), (2, ""), (4, ""), (4, ".trans")):
        registers = "{%0}" if count == 1 else REGISTERS[count]
        text = f"ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 {registers}, [%4];"
        for row in [*patterns(16), 16 * (LANES // 2)]:
            addresses = np.where(8 * count > LANES, row, IDLE).tolist()
            result.append(Probe("ldmatrix", text, "load", 16, addresses))
    for level, width in (("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)):
        text = f"cp.async.{level}.shared.global [%4], [%5], {width}; cp.async.wait_all;"
        swizzled = width * (LANES ^ (LANES // 8 + 1))
        # With a fourth operand of 0, a lane writes zeros. Here the odd lanes do.
        size = ".reg .u32 n; mov.u32 n, %%laneid; not.b32 n, n; and.b32 n, n, 1; "
        size += f"mul.lo.u32 n, n, {width};"
        zeros = f"{{ {size} {text.replace(';', ', n;', 1)} }}"
        for code, row in [
            *((text, row) for row in [*patterns(width), swizzled]),
            (zeros, width * LANES),
        ]:
            result.append(Probe(f"cp.async.{level}", code, "store", width, row.tolist()))
    return result


@cache
def _kernel(instruction: str, width: int) -> CudaKernel:
    defines = {
        "ACCESS": f'"{instruction}"',
        "WIDTH": width,
        "WHOLE_WARP": "ldmatrix" in instruction,
    }
    source = kernel_file("lessons/simulator/steps/bank_probe.cu").source
    return CudaKernel(source, "bank_probe", defines)


def launch(probe: Probe, device: torch.device | str) -> None:
    addresses = torch.tensor(probe.addresses, dtype=torch.int32, device=device)
    source, out = (torch.zeros(512, dtype=torch.uint8, device=device) for _ in range(2))
    _kernel(probe.instruction, probe.width)[1, 32](addresses, source, out)


def predicted(probe: Probe) -> int:
    """The simulator's wavefronts. It would refuse these loads, of memory that nothing wrote, so
    they go straight to its bank rule."""
    if probe.op == "load":
        pairing = probe.instruction.startswith("ld.")
        return int(
            count_wavefronts(np.array([probe.addresses]), probe.width, pairing=pairing)[0][0]
        )
    with simulate("sm_80") as profile:
        launch(probe, "cpu")
    return profile.shared_store_wavefronts
