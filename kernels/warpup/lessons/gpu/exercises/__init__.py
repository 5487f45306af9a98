"""The exercises of "The GPU"."""

from pathlib import Path
from typing import Any

import torch

from warpup.hardware.cards import ARCHITECTURES, KB, WARP_SIZE
from warpup.hardware.chips import CHIPS
from warpup.hardware.occupancy import occupancy
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial


def _run_seats(kernel: Any, trial: Trial, blocks: int, threads: int) -> None:
    warp, lane = (trial.output(blocks * threads, dtype=torch.int32) for _ in range(2))
    kernel[blocks, threads](warp, lane)
    thread = torch.arange(threads, dtype=torch.int32).repeat(blocks)
    trial.expect("warp", warp, thread // WARP_SIZE)
    trial.expect("lane", lane, thread % WARP_SIZE)


def _resident() -> int:
    return occupancy(ARCHITECTURES["sm_90"], 256, 80, 40 * KB).blocks


def _waves() -> int:
    card = ARCHITECTURES["sm_75"]
    return -(-1000 // (card.sms * occupancy(card, 256, 80, 40 * KB).blocks))


def _bytes_a_thread() -> float:
    card = ARCHITECTURES["sm_80"]
    return CHIPS[card.name].dram_gbs * 400 / (card.sms * 16 * WARP_SIZE)


EXERCISES = [
    Coding(
        name="take-seats",
        title="Find your seat",
        file=Path(__file__).parent / "take_seats.cu",
        function="take_seats",
        run=_run_seats,
        cases=[{"blocks": 3, "threads": 48}, {"blocks": 2, "threads": 128}],
        wrong=[
            Wrong({"threadIdx.x % 32": "i % 32"}, says="lane[48] is 16"),
            Wrong({"threadIdx.x / 32": "blockIdx.x"}, says="warp[32] is 0"),
        ],
        hints=["A warp never has threads of two blocks. Which number starts from 0 in each block?"],
        explanation="""Each block is cut into warps by itself, so only `threadIdx.x` matters. A
        block of 48 threads is one full warp and one with 16 empty lanes.""",
    ),
    Prediction(
        name="resident-blocks",
        title="How many blocks fit?",
        compute=_resident,
        unit="blocks",
        hints=["Divide each of the SM's four resources by one block's needs, and round down."],
        explanation="""Warp slots allow $64 / 8 = 8$ blocks, shared memory allows 5, and block slots
        allow 32. But a block needs $256 \\times 80 = 20{,}480$ registers, and 65,536 hold only 3
        such blocks. That is 24 warps, an occupancy of 37.5%.""",
    ),
    Prediction(
        name="waves-on-a-t4",
        title="The same kernel on a smaller card",
        compute=_waves,
        unit="waves",
        hints=["The resource that runs out first need not be the same one as on the H100."],
        explanation="""Only one block's 40 KB fits in 64 KB, so a wave is 40 blocks, and 1,000 take
        25. With 32 KB a block, two would fit, and there would be 13 waves.""",
    ),
    Prediction(
        name="bytes-in-flight",
        title="Keep the memory busy",
        compute=_bytes_a_thread,
        unit="bytes",
        tolerance=0.1,
        hints=["One GB/s is one byte a nanosecond. How many threads share the bytes in flight?"],
        explanation="""The card needs $2{,}039 \\times 400 = 815{,}600$ bytes in flight, and has
        $108 \\times 16 \\times 32 = 55{,}296$ threads to ask for them. So each needs about four
        floats on their way at all times, which is one 16-byte load.""",
    ),
]
