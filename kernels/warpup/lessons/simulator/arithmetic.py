"""The experiment `arithmetic`: what a GPU makes of each instruction form that the simulator has.

A row keeps a digest of one form's results, or for an approximate form the results themselves.
"""

import base64
import hashlib
import re
import zlib
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray

from warpup.lessons.simulator.instruction_forms import GROUPS, Form, forms
from warpup.lessons.simulator.instruction_values import CASES, SPECIALS, operands
from warpup.measure.recordings import Row
from warpup.runtime.cuda_kernel import CudaKernel

Bits = NDArray[np.uint64]
THREADS, FORMS_IN_A_KERNEL = 64, 64
# The cases for which an approximate form's results are kept: each special value, and 480 others.
KEPT = np.r_[: SPECIALS**2 : SPECIALS + 1, SPECIALS**2 : SPECIALS**2 + 480]
KERNEL = """
__global__ void try_forms(const uint64_t* in, uint64_t* out, uint64_t* cells) {
    __shared__ uint64_t slots[THREADS];
    int i = blockIdx.x * THREADS + threadIdx.x;
    uint64_t a = in[i], b = in[CASES + i], c = in[2 * CASES + i], e = in[3 * CASES + i], x, y;
    uint64_t cell = __cvta_generic_to_global(cells + i);
    unsigned slot = __cvta_generic_to_shared(slots + threadIdx.x);
#define TRY(form, text) \\
    asm volatile(text : "=l"(x), "=l"(y) \\
                 : "l"(a), "l"(b), "l"(c), "l"(e), "l"(cell), "r"(slot) : "memory"); \\
    out[2 * form * CASES + i] = x, out[(2 * form + 1) * CASES + i] = y;
"""


def _register(kind: str) -> str:
    if kind in ("pred", "runs"):
        return "pred"
    bits = re.search(r"(\d+)(x2)?$", kind)
    return f"b{max(int(bits[1]) * (2 if bits[2] else 1), 16)}" if bits else "b32"


def _wrapped(form: Form) -> str:
    """With its registers declared, filled from 64-bit values, and emptied into two more."""
    before, after = "", "mov.b64 %1, 0;"
    for at, (name, kind) in enumerate(zip("abce", map(_register, form.sources), strict=False), 2):
        fill = (
            f"setp.ne.u64 {name}, %{at}, 0"
            if kind == "pred"
            else f"cvt.u{kind[1:]}.u64 {name}, %{at}"
        )
        before += f".reg .{kind} {name}; {fill}; "
    for at, (name, kind) in enumerate(zip("xy", map(_register, form.results), strict=False)):
        before += f".reg .{kind} {name}; "
        after += (
            f" selp.u64 %{at}, 1, 0, {name};"
            if kind == "pred"
            else f" cvt.u64.u{kind[1:]} %{at}, {name};"
        )
    return f"{{ {before}{form.text.replace('cell', '%6').replace('slot', '%7')} {after} }}"


def run(group: str, device: torch.device | str) -> dict[Form, Bits]:
    """For each form, the bits of its two results in each case: (2, CASES)."""
    found: dict[Form, Bits] = {}
    for sources, alike in groupby(
        sorted(forms(group), key=lambda f: f.sources), lambda f: f.sources
    ):
        given, waiting = torch.from_numpy(operands(sources).view(np.int64)).to(device), list(alike)
        for start in range(0, len(waiting), FORMS_IN_A_KERNEL):
            batch = waiting[start : start + FORMS_IN_A_KERNEL]
            tries = "".join(f'TRY({n}, "{_wrapped(form)}")\n' for n, form in enumerate(batch))
            kernel = CudaKernel(
                f"{KERNEL}{tries}}}", "try_forms", {"THREADS": THREADS, "CASES": CASES}
            )
            out = given.new_zeros((len(batch), 2, CASES))
            kernel[CASES // THREADS, THREADS](given, out, given.new_zeros(CASES))
            found |= dict(zip(batch, out.cpu().numpy().view(np.uint64), strict=True))
    return found


def is_approximate(form: Form) -> bool:
    return ".approx" in form.text or ".full" in form.text


def digest(results: Bits) -> str:
    return hashlib.sha256(results.astype("<u8").tobytes()).hexdigest()[:12]


def kept_results(row: Row) -> Bits:
    """Of an approximate form, in the cases KEPT."""
    return np.frombuffer(zlib.decompress(base64.b64decode(row["results"])), "<u8")


def _row(group: str, form: Form, results: Bits) -> Row:
    row = {"group": group, "form": form.text, "sources": " ".join(form.sources)}
    if not is_approximate(form):
        return row | {"digest": digest(results)}
    packed = zlib.compress(results[0, KEPT].astype("<u8").tobytes(), 9)
    return row | {"results": base64.b64encode(packed).decode()}


def rows() -> list[Row]:
    return [_row(group, *pair) for group in GROUPS for pair in run(group, "cuda").items()]


def rehearsal() -> object:
    """The kernels hold nothing but these forms, so their text and their operands stand for them."""
    return [
        (_wrapped(form), digest(operands(form.sources)))
        for group in GROUPS
        for form in forms(group)
    ], KEPT.tolist()
