"""The exercises of "RadixAttention"."""

from pathlib import Path
from typing import Any

import torch

from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.serving.costs import CostModel
from warpup.serving.replay import replay
from warpup.serving.traces import Arrival, Trace

HERE = Path(__file__).parent


def _cached_by_last(requests: list[Arrival], num_blocks: int, block_size: int) -> int:
    """Steps take no time, so each request has finished before the next arrives."""
    trace = Trace(requests)
    result = replay(trace, "fcfs", CostModel(), num_blocks, rate=1, block_size=block_size)
    return result.outcomes[-1].cached_tokens


def _second_turn() -> int:
    history = ((0, 70 + 26),)
    turns = [Arrival(0, 70, 26, history), Arrival(0, 70 + 26 + 30, 1, history)]
    return _cached_by_last(turns, num_blocks=64, block_size=16)


def _fourth_request() -> int:
    requests = [Arrival(0, 110, 1, ((task, 100),)) for task in (0, 1, 2, 0)]
    return _cached_by_last(requests, num_blocks=280, block_size=1)


def _prompts(count: int, longest: int) -> list[list[int]]:
    """With only two different tokens, prefixes and middles often agree."""
    lengths = torch.randint(1, longest + 1, (count,)).tolist()
    return [torch.randint(2, (length,)).tolist() for length in lengths]


def _run_keys(block_keys: Any, trial: Trial, block_size: int) -> None:
    meanings: dict[object, list[int]] = {}
    names: dict[tuple[int, ...], object] = {}
    for prompt in _prompts(200, longest=5 * block_size):
        keys, wanted = block_keys(prompt.copy(), block_size), len(prompt) // block_size
        trial.expect("the number of keys", torch.tensor(len(keys)), torch.tensor(wanted))
        for index, key in enumerate(keys):
            prefix = prompt[: (index + 1) * block_size]
            other = meanings.setdefault(key, prefix)
            trial.require(
                other == prefix,
                f"The last blocks of {other} and {prefix} have the same key, "
                "but hold different numbers in the KV cache.",
            )
            trial.require(
                names.setdefault(tuple(prefix), key) == key,
                f"Two prompts start with {prefix}, and get different keys for its last block.",
            )


def _run_fewest(fewest_tokens: Any, trial: Trial, count: int, longest: int) -> None:
    prompts = _prompts(count, longest)
    prefixes = {tuple(prompt[: at + 1]) for prompt in prompts for at in range(len(prompt))}
    trial.expect("the total", torch.tensor(fewest_tokens(prompts)), torch.tensor(len(prefixes)))


EXERCISES = [
    Prediction(
        name="second-turn",
        title="What does the second turn find?",
        compute=_second_turn,
        unit="tokens",
        hints=["Which tokens of the reply went through the model? How many blocks do they fill?"],
        explanation="""The history has 96 tokens, exactly six blocks. But the reply's last token was
        never fed back, so only 95 have keys and values. The sixth block is one short, and the tree
        keeps five.""",
    ),
    Prediction(
        name="fourth-request",
        title="What survives?",
        compute=_fourth_request,
        unit="tokens",
        hints=["How many blocks is the third request short of? Which end of which leaf goes?"],
        explanation="""Three prompts need 330 blocks, so the third takes 50 from the end of the
        oldest leaf: the first request's question, and 40 tokens of its examples. The fourth request
        computes those again, and takes its 50 blocks from the task that will be wanted next.""",
    ),
    Coding(
        name="block-keys",
        title="A prefix cache without a tree",
        file=HERE / "block_keys.py",
        function="block_keys",
        run=_run_keys,
        cases=[{"block_size": 2}, {"block_size": 1}, {"block_size": 3}],
        wrong=[
            Wrong({"keys[-1] if keys else 0": "end"}, says="have the same key"),
            Wrong({"keys[-1] if keys else 0": "tuple(tokens), end"}, says="get different keys"),
        ],
        hints=[
            "What do a block's keys and values depend on? Its position is not enough.",
            "The key of the block before already stands for everything before.",
        ],
        explanation="""Each key includes the one before it, so it stands for the whole path from the
        root, at the cost of hashing one block. This is the radix tree with a node for every block.
        Two prefixes with equal hashes would give one user another's context, so a real server needs
        a cryptographic hash, or must compare the tokens too.""",
    ),
    Coding(
        name="fewest-tokens",
        title="The optimum, without a tree",
        file=HERE / "fewest_tokens.py",
        function="fewest_tokens",
        run=_run_fewest,
        cases=[
            {"count": 6, "longest": 8},
            {"count": 100, "longest": 12},
            {"count": 1, "longest": 5},
        ],
        wrong=[
            Wrong({"sorted(prompts)": "sorted(prompts, key=len)"}, says="It should be"),
            Wrong({"        previous = prompt\n": ""}, says="It should be"),
        ],
        hints=[
            "Which familiar order of lists is a depth-first walk of their tree?",
            "In that order, which earlier prompt shares the most with the next one?",
        ],
        explanation="""Dictionary order is a depth-first order, so each prompt shares the most with
        the one just before it. This is useful in itself: sort a batch job's prompts before you send
        them, and even a server that never reorders its queue comes close to the optimum.""",
    ),
]
