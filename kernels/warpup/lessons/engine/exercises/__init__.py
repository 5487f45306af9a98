"""The exercises of "The engine"."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from warpup.lessons.engine.exercises.tape import Tape
from warpup.models.random_models import SHAPES
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial

HERE = Path(__file__).parent
TABLE_WIDTH = 4


def _ceiling() -> float:
    shape = SHAPES["0.6B"]
    return 3e12 / (4000 * 2 * shape.num_layers * shape.num_kv_heads * shape.head_dim * 2)


def _slots(table: Tensor, lengths: list[int], size: int) -> Tensor:
    every = (table.cpu()[:, :, None] * size + torch.arange(size)).flatten(1).tolist()
    return torch.tensor([row[n - 1] if n else -1 for row, n in zip(every, lengths, strict=True)])


def _run_slots(
    newest: Any, trial: Trial, block_size: int, first: list[int], then: list[int]
) -> None:
    tables = torch.randperm(2 * len(first) * TABLE_WIDTH).view(2, -1, TABLE_WIDTH)
    table, kv_lens = tables[0].to(trial.device), torch.tensor(first, device=trial.device)
    with Tape() as tape:
        slots = newest(table, kv_lens, block_size)
    trial.expect("slots", slots, _slots(tables[0], first, block_size))

    table.copy_(tables[1])
    kv_lens.copy_(torch.tensor(then))
    try:
        tape.replay()
    except RuntimeError:
        trial.require(False, "On replay, a tensor changed its shape. Do not select with a mask.")
    trial.expect("After a replay, slots", slots, _slots(tables[1], then, block_size))


def _run_min_p(keep: Any, trial: Trial, temperature: list[float], min_p: list[float]) -> None:
    logits = 2 * torch.randn(len(min_p), 50)
    scaled = logits.double() / torch.tensor(temperature)[:, None]
    for row, share in zip(scaled, min_p, strict=True):
        row[row < row.max() + (math.log(share) if share else -math.inf)] = -math.inf
    got = keep(
        trial.input("logits", logits),
        trial.input("temperature", torch.tensor(temperature)),
        trial.input("min_p", torch.tensor(min_p)),
    )
    trial.expect("p", got, scaled.softmax(1))


EXERCISES = [
    Prediction(
        name="endless-batch",
        title="The largest batch there could be",
        compute=_ceiling,
        unit="tokens a second",
        tolerance=0.03,
        hints=[
            "As the batch grows, each token's share of the weights tends to nothing. What stays?"
        ],
        explanation="""Each new token reads its own sequence's cache, $4{,}000 \\times 114{,}688$
        bytes, which is 459 MB, or 0.153 ms. No batch shares that cost. Three such sequences already
        read more cache than weights, so from there on only a smaller cache helps much.""",
    ),
    Coding(
        name="min-p",
        title="Another way to cut the tail",
        file=HERE / "min_p.py",
        function="min_p_filter",
        run=_run_min_p,
        cases=[
            {"temperature": [1.0], "min_p": [0.1]},
            {"temperature": [0.5, 1.0, 2.0], "min_p": [0.05, 0.0, 0.3]},
            {"temperature": [1.5, 0.7], "min_p": [1.0, 0.2]},
        ],
        wrong=[
            Wrong({"p / p.sum(1, keepdim=True)": "p"}, says="It should be"),
            Wrong({"p.amax(1, keepdim=True)": "p.max()"}, says="min_p = [0.05, 0.0, 0.3]"),
            Wrong({"p >= min_p": "p > min_p"}, says="is nan"),
        ],
        hints=[
            "`temperature[:, None]` has the shape `(rows, 1)`, and so applies to a row at a time.",
            "Each row has its own largest probability: `p.amax(1, keepdim=True)`.",
        ],
        explanation="""Like top-p, this keeps few tokens when the model is sure and many when it is
        not. But it needs only a maximum and a sum, which are the reductions of a softmax, where our
        top-p sorts the whole vocabulary.""",
    ),
    Coding(
        name="replayable-slots",
        title="Make it safe to capture",
        file=HERE / "newest_slots.py",
        function="newest_slots",
        run=_run_slots,
        cases=[
            {"block_size": 4, "first": [3, 8, 13], "then": [4, 9, 14]},
            {"block_size": 16, "first": [64, 17, 1, 0], "then": [16, 2, 0, 0]},
            {"block_size": 1, "first": [2, 0], "then": [3, 1]},
        ],
        wrong=[
            Wrong({"torch.where(kv_lens > 0, slots, -1)": "slots"}, says="It should be -1"),
            Wrong(
                {"(kv_lens - 1).clamp(min=0)": "(kv_lens - 1).clamp(0, int(kv_lens.max()))"},
                says="during a capture",
            ),
            Wrong(
                {"slots = blocks *": "slots = blocks[kv_lens > 0].sum() * 0 + blocks *"},
                says="changed its shape",
            ),
        ],
        hints=[
            """Whatever `tolist` returns is frozen at capture. `table.gather(1, index)` picks an
            entry of each row without leaving the device.""",
            """A row of padding must still look up a place that exists. Compute a slot for every
            row, and then choose with `torch.where`.""",
        ],
        explanation="""The loop has become operators on whole tensors, and the `if` a `where`, so
        the launches are the same whatever the values. With this inside its graph, an engine would
        have one row less to prepare and upload at each step of decodes.""",
    ),
]
