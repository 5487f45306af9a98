"""The exercises of "Swizzles and pipelines"."""

from pathlib import Path
from typing import Any

import torch

from warpup.lessons.swizzles.kernels import KERNELS
from warpup.lessons.tensor_cores.by_hand import by_hand
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.ops.attention.reference import random_inputs
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.target import simulate
from warpup.simulator.faults import KernelFault

HERE = Path(__file__).parent
STRIP_BYTES = 16 * 64 * 2
READ = "const float* tile ="  # where a pass of column_sums begins to add


def _load_wavefronts(step: str, **constants: int) -> int:
    with simulate("sm_80") as profile:
        by_hand(*random_inputs(1, 1, 128, 64), step=KERNELS[step].with_settings(**constants))
    return profile.shared_load_wavefronts


def _in_flight(kernel: CudaKernel, tiles: int, ahead: int) -> bool:
    """Whether a look at a later tile, in the middle pass, meets an unfinished copy."""
    look = f"if (i == tiles / 2) sum += ring[(i + {ahead}) % BUFFERS][t].x; "
    curious = CudaKernel(kernel.source.replace(READ, look + READ), kernel.name)
    try:
        with simulate("sm_80"):
            curious[1, 128](torch.randn(tiles, 4, 128), torch.empty(128), tiles)
    except KernelFault as fault:
        return "Unfinished copy" in str(fault)
    return False


def _run_column_sums(kernel: Any, trial: Trial, tiles: int) -> None:
    x = trial.input("x", torch.randn(tiles, 4, 128))
    sums = trial.output(128)
    kernel[1, 128](x, sums, tiles)
    trial.expect("sums", sums, x.double().sum(dim=(0, 1)))
    trial.reads_once(x)
    if tiles > 2:
        trial.require(
            READ in kernel.source, f"To check the copies, the line `{READ}...` must stay as it was."
        )
        for ahead in (1, 2):
            trial.require(
                _in_flight(kernel, tiles, ahead),
                f"The sums are right, but tile i + {ahead} is not on its way while tile i is added "
                "up, so the third buffer is wasted.",
            )


def _run_store_strip(kernel: Any, trial: Trial, rows: int) -> None:
    strip = torch.randn(16, 64).half()
    # (r, g, i, word, element) to (r, i, lane, element)
    results = trial.input("results", strip.view(2, 8, 8, 4, 2).transpose(1, 2).contiguous())
    o = trial.output(rows, 64, dtype=torch.float16)
    kernel[1, 32](results.view(torch.int32), o, rows)
    trial.expect("o", o, strip[:rows], ulps=0)
    trial.at_most("Every store should fill its sectors.", global_store_sectors=4 * rows)
    trial.no_conflicts()
    used = compile(kernel).shared_bytes
    trial.require(
        used <= STRIP_BYTES, f"The tile takes {used:,} bytes, and may take {STRIP_BYTES:,}."
    )


EXERCISES = [
    Prediction(
        name="twice-the-padding",
        title="Twice the padding",
        compute=lambda: _load_wavefronts("ldmatrix", PAD=16),
        unit="wavefronts",
        hints=[
            "How many pieces long is a row now? In which columns of banks do rows 0 to 7 begin?",
            "The two blocks have 8 warps in all. Each makes 2 passes, of 32 `ldmatrix` each.",
        ],
        explanation=r"""A row is 10 pieces, and $\gcd(10, 8) = 2$. Rows 0 to 7 begin in columns 0,
        2, 4, 6, 0, 2, 4, 6, so each square takes two wavefronts. That makes
        $8 \times 2 \times 32 \times 4 \times 2$, twice as many as with `PAD = 8`. What cures a
        conflict is an odd number of pieces, and more padding can be worse.""",
    ),
    Prediction(
        name="more-warps",
        title="More warps, and not wider ones",
        compute=lambda: _load_wavefronts("pipelined", WARPS=8),
        unit="wavefronts",
        hints=["Who reads a tile from shared memory: the block once, or each of its warps?"],
        explanation=r"""Exactly as many as with four warps. There are still 8 warps in all, and each
        reads all 128 keys and values for its 16 queries: $8 \times 128 \times 2$ rows of 128 bytes.
        A larger block halves the copies from global memory, which its warps share. Only a wider
        *warp* saves reads of shared memory, since a register belongs to one warp.""",
    ),
    Coding(
        name="three-buffers",
        title="Three buffers",
        file=HERE / "column_sums.cu",
        function="column_sums",
        run=_run_column_sums,
        cases=[{"tiles": 7}, {"tiles": 2}, {"tiles": 1}],
        arch="sm_80",
        wrong=[
            Wrong({"but<1>": "but<2>"}, says="Unfinished copy"),
            Wrong({"but<1>": "but<0>"}, says="third buffer is wasted"),
            Wrong({"commit();  // even": "if (i + 2 < tiles) commit();  //"}, says="Unfinished"),
            Wrong(
                {"// even an empty group": "wait_for_all_but<1>();"},
                says="tile i + 1 is not on its way",
            ),
            Wrong({"__syncthreads();": ""}, says="Race in shared memory"),
            Wrong({"if (i + 2 < tiles) ": ""}, says="Out of bounds"),
        ],
        hints=[
            """When pass $i$ begins, the groups of tiles $i$ and $i + 1$ may be in flight. Which of
            them do you need? And which tile was last in the buffer that tile $i + 2$ goes to?""",
            """If only the last tile fails, count the groups. The wait lets the newest group fly,
            whatever is in it.""",
        ],
        explanation="""The order is the chapter's: wait, barrier, copy. The barrier publishes tile
        $i$, and proves that everybody has finished with tile $i - 1$, whose buffer the new copy
        takes. The trap is at the end. If a pass with nothing to copy commits nothing, the last tile
        stays the newest group, and is never waited for. An empty group is complete at once, and
        keeps the count right. Triton's stages are built from the same two instructions.""",
    ),
    Coding(
        name="whole-sectors-out",
        title="A swizzle on the way out",
        file=HERE / "store_strip.cu",
        function="store_strip",
        run=_run_store_strip,
        cases=[{"rows": 16}, {"rows": 11}, {"rows": 1}],
        wrong=[
            Wrong({"[i ^ g]": "[i]", "piece ^ row % 8": "piece"}, says="bank conflicts"),
            Wrong({"piece ^ row % 8": "piece"}, says="It should be"),
            Wrong({"__syncwarp();": ""}, says="Race in shared memory"),
        ],
        hints=[
            """Write the pairs to `tile`, and read it back in whole pieces, with eight lanes to a
            row. Lanes read what other lanes wrote, so they need a barrier.""",
            """One store to `tile` writes the same piece of eight rows. You have met that access
            before, as a load.""",
        ],
        explanation="""Each store to the tile covers piece $i$ of eight rows, just as a square of
        `ldmatrix` does, so the same swizzle spreads it over the banks. The warp then needs 4 stores
        to global memory in place of 16, and half the sectors. `__syncwarp()` is a barrier for one
        warp, which is enough here; `__syncthreads()` is right too.""",
    ),
]
