"""The exercises of "The KV cache and decode"."""

from pathlib import Path
from typing import Any

import torch

from warpup.hardware.rounding import ceil_div
from warpup.hardware.sectors import SECTOR
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial

HERE = Path(__file__).parent


def _run_append(kernel: Any, trial: Trial, lengths: list[int], kv_heads: int) -> None:
    B, N, D = len(lengths), 20, 32
    new, wanted = torch.randn(B, kv_heads, D), torch.randn(B, kv_heads, N, D)
    cache, kv_lens = trial.input("cache", wanted).clone(), torch.tensor(lengths, dtype=torch.int32)
    kernel[(B * kv_heads,)](
        trial.input("new", new), cache, trial.input("kv_lens", kv_lens), N, kv_heads, D
    )
    wanted[torch.arange(B), :, kv_lens - 1] = new
    trial.expect("cache", cache, wanted, ulps=0)


def _run_merge(kernel: Any, trial: Trial, splits: int, empty: list[int]) -> None:
    rows, D, BLOCK_S = 3, 128, 8
    parts, lse = torch.randn(rows, splits, D), torch.randn(rows, splits) - 200
    lse[:, empty] = -torch.inf
    wanted = (lse.double().softmax(1)[..., None] * parts).sum(1)
    parts[:, empty] = torch.nan
    o = trial.output(rows, D)
    kernel[(rows,)](trial.input("parts", parts), trial.input("lse", lse), o, splits, D, BLOCK_S)
    trial.expect("o", o, wanted)
    # Each warp may load the log-sum-exps for itself, but all of that is less than one more part.
    needed = rows * (splits - len(empty) + 1) * D * parts.itemsize // SECTOR
    trial.at_most("An empty split's part should not be loaded.", global_load_sectors=needed)


EXERCISES = [
    Prediction(
        name="sequences-that-fit",
        title="How many fit?",
        compute=lambda: 40 * 10**9 // (8192 * 2 * 80 * 8 * 128 * 2),
        unit="sequences",
        hints=["Find the bytes of one token. Which kind of head is stored?"],
        explanation=r"""A token takes $2 \times 80 \times 8 \times 128 \times 2 = 327{,}680$ bytes,
        and a sequence 2.68 GB. The query heads do not come into it. If each had its own keys and
        values, only one sequence would fit.""",
    ),
    Prediction(
        name="empty-splits",
        title="Count the empty splits",
        compute=lambda: 8 - ceil_div(600, ceil_div(600, 8 * 64) * 64),
        unit="splits",
        hints=["An even share would be 75 keys. What does the kernel round that to?"],
        explanation="""The share is rounded up to two tiles, or 128 keys. Four splits are full, and
        the fifth has 88 keys. Spreading the ten tiles over all eight splits would not shorten the
        longest, which would still have two.""",
    ),
    Coding(
        name="append-token",
        title="Write the new key",
        file=HERE / "append_token.py",
        function="append_kernel",
        run=_run_append,
        cases=[{"lengths": [5, 9], "kv_heads": 1}, {"lengths": [1, 20, 7], "kv_heads": 2}],
        wrong=[
            Wrong({"length - 1": "length"}, says="It should be"),
            Wrong({"pair // KV_HEADS": "pair % KV_HEADS"}, says="It should be"),
            Wrong({"* N +": "* length +"}, says="It should be"),
        ],
        hints=[
            "Which sequence does this program belong to? Load its length.",
            "Each head has room for `N` keys, however many it holds. The new one is the last held.",
        ],
        explanation="""The position comes from the GPU's memory, so this launch too is the same at
        every step. The slot is widened to 64 bits before it is multiplied, because a large cache
        can have more than $2^{31}$ elements.""",
    ),
    Coding(
        name="skip-empty-parts",
        title="Merge without the empty parts",
        file=HERE / "skip_empty_parts.py",
        function="careful_merge_kernel",
        run=_run_merge,
        cases=[
            {"splits": 8, "empty": [3, 4, 5, 6, 7]},
            {"splits": 5, "empty": [0, 2, 3]},
            {"splits": 7, "empty": []},
        ],
        wrong=[
            Wrong({'lse > -float("inf")': "lse > -100"}, says="It should be"),
            Wrong(
                {
                    "tl.load(parts_at, mask=has_keys[:, None], other=0.0)": (
                        "tl.where(has_keys[:, None], tl.load(parts_at, mask=real[:, None]), 0.0)"
                    )
                },
                says="Over budget",
            ),
        ],
        hints=[
            "A weight of zero does not remove a NaN. What tells you that a split is empty?",
            "A mask may depend on values that the kernel has just loaded.",
        ],
        explanation=r"""A masked lane touches no memory, and gets `other`. The lanes past `splits`
        were given $-\infty$ too, so one mask covers both. The price is that the parts cannot be
        requested until the log-sum-exps have arrived: two waits for memory, one after the
        other.""",
    ),
]
