"""The exercises of "Chunked prefill"."""

from pathlib import Path
from typing import Any

import torch

from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.serving.costs import CostModel
from warpup.serving.policies import named_policy
from warpup.serving.replay import replay
from warpup.serving.traces import Arrival, Trace

HERE = Path(__file__).parent
MADE_UP = CostModel(step=4, token_past_knee=2**-6, knee=256, decode_key=2**-15, pair=2**-19)


def _steps_to_first_token() -> int:
    trace = Trace([*[Arrival(0, 1, 100)] * 96, Arrival(0.0005, 6000, 1)])
    policy = named_policy("stall-free", token_budget=512)
    steps = replay(trace, policy, CostModel(step=1), 2048, log=True).steps
    return sum(request == 96 for step in steps for request, _, _ in step.chunks)


def _run_positions(positions: Any, trial: Trial, kv_lens: list[int], q_lens: list[int]) -> None:
    given = (
        trial.input("kv_lens", torch.tensor(kv_lens)),
        trial.input("q_lens", torch.tensor(q_lens)),
    )
    wanted = [at for end, new in zip(kv_lens, q_lens, strict=True) for at in range(end - new, end)]
    trial.expect("positions", positions(*given), torch.tensor(wanted))


def _run_chunk(
    longest: Any, trial: Trial, streams: int, start: int, prompt: int, limit_ms: float
) -> None:
    decodes = [(streams, 2047, 2048)]
    fitting = [
        end - start
        for end in range(start + 1, prompt + 1)
        if MADE_UP.ms([*decodes, (1, start, end)]) <= limit_ms
    ]
    size = longest(MADE_UP, decodes, start, prompt, limit_ms)
    trial.require(isinstance(size, int), f"Return a whole number of tokens, not {size!r}.")
    trial.expect("The chunk's length", torch.tensor(size), torch.tensor(max(fitting, default=0)))


EXERCISES = [
    Prediction(
        name="steps-to-first-token",
        title="How long does the newcomer wait?",
        compute=_steps_to_first_token,
        unit="steps",
        hints=["The decodes are paid for first. How much of each step's budget do they leave?"],
        explanation="""Each step has $512 - 96 = 416$ tokens for the prompt, and $6{,}000 / 416$ is
        14.4, which rounds up. On an idle server it would take 12: a busy one has less room in each
        step, and its steps take longer too.""",
    ),
    Coding(
        name="packed-positions",
        title="Positions in a mixed batch",
        file=HERE / "packed_positions.py",
        function="packed_positions",
        run=_run_positions,
        cases=[
            {"kv_lens": [5], "q_lens": [5]},
            {"kv_lens": [12], "q_lens": [4]},
            {"kv_lens": [37, 90, 64, 3], "q_lens": [1, 1, 24, 3]},
        ],
        wrong=[
            Wrong({"kv_lens - q_ends": "q_lens - q_ends"}, says="It should be 8"),
            Wrong({"kv_lens - q_ends": "kv_lens - q_lens"}, says="positions[1] is 90"),
        ],
        hints=[
            "A sequence's last row has the position `kv_len - 1`. Which row of the batch is that?",
            """Within a sequence, the row and the position differ by a constant. Find it with
            `cumsum`, and spread it over the rows with `repeat_interleave`.""",
        ],
        explanation="""Row `q_end - 1` has the position `kv_len - 1`, so each sequence's rows are
        off by `kv_len - q_end`. This is the bottom-right alignment again. The engine does the same
        before every step, in `engine/runner.py`.""",
    ),
    Coding(
        name="longest-chunk",
        title="A budget of milliseconds",
        file=HERE / "longest_chunk.py",
        function="longest_chunk",
        run=_run_chunk,
        cases=[
            {"streams": 32, "start": 0, "prompt": 4000, "limit_ms": 25},
            {"streams": 32, "start": 30_000, "prompt": 32_000, "limit_ms": 25},
            {"streams": 8, "start": 900, "prompt": 1000, "limit_ms": 25},
            {"streams": 200, "start": 0, "prompt": 1000, "limit_ms": 15},
        ],
        wrong=[
            Wrong({"(1, start, start + size)": "(1, 0, size)"}, says="start = 30000"),
            Wrong({"*decodes, ": ""}, says="It should be"),
            Wrong({"0, prompt - start": "0, prompt"}, says="It should be 100"),
        ],
        hints=[
            """A step with a chunk of `size` tokens takes
            `cost.ms([*decodes, (1, start, start + size)])`.""",
            "A longer chunk takes longer, so you can search by bisection.",
        ],
        explanation="""With these prices, the same 25 ms and the same streams allow over a thousand
        tokens at the start of a prompt, and only about 300 when 30,000 are already cached. A fixed
        budget of tokens must be small enough for the worst case, and wastes room in the rest.""",
    ),
]
