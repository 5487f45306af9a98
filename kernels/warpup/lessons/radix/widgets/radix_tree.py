"""The prefix cache growing and being evicted, as the engine's scheduler serves a short queue.

A token is one character, and a block is one token.
"""

from typing import Any

from warpup.notebook.widgets.base import Widget
from warpup.serving.memory import PagedMemory
from warpup.serving.radix import RadixCache
from warpup.serving.requests import Request
from warpup.serving.scheduler import Policy, Scheduler

Queue = list[tuple[str, str]]  # prompts and replies; a reply's last token is left out

_QUESTIONS = list(enumerate("XYZ" * 3, start=1))
WORKLOADS: dict[str, Queue] = {
    "chats": [
        ("SS" + (user + 2 * user.lower()) * "AABACBCBC"[:at].count(user) + user, 2 * user.lower())
        for at, user in enumerate("AABACBCBC")
    ],
    "few-shot": [(f"S{task * 5}{number}", task.lower()) for number, task in _QUESTIONS],
    "question first": [(f"S{number}{task * 5}", task.lower()) for number, task in _QUESTIONS],
}
KEYS = {
    "chats": "S is the system prompt. A, B and C are three users' messages, and a, b and c the "
    "replies.",
    "few-shot": "S is the system prompt. X, Y and Z are three tasks' examples, a digit is a "
    "question, and x, y and z are the answers.",
    "question first": "The few-shot requests again, but each question, a digit, comes before its "
    "task's examples.",
}
POOLS = (11, 16, 64)
WINDOWS = {"arrival": 1, "longest prefix": 64}


def _node_ends(cache: RadixCache) -> set[str]:
    """For each node, the text from the root to its end."""
    return {
        "".join(chr(token) for part in reversed([*node.path()]) for token in part.tokens)
        for node in cache.nodes()
    }


def _prefixes(texts: set[str]) -> set[str]:
    return {text[: at + 1] for text in texts for at in range(len(text))}


def _rows(before: set[str], after: set[str], served: str, cached: int) -> list[dict[str, Any]]:
    """A row for each leaf, evicted ones too, from where it parts from the rows above."""
    kept, shown = _prefixes(after), _prefixes(before | after)
    leaves = sorted(shown - {text[:-1] for text in shown})

    def state(text: str) -> str:
        if served.startswith(text):
            return "reused" if len(text) <= cached else "computed"
        return "idle" if text in kept else "evicted"

    rows = []
    for above, leaf in zip(["", *leaves], leaves, strict=False):
        start = len(_prefixes({above}) & _prefixes({leaf}))
        texts = [leaf[: at + 1] for at in range(start, len(leaf))]
        parent = next(row for row, other in enumerate(leaves) if other.startswith(leaf[:start]))
        cells = [(text[-1], state(text), text in after) for text in texts]
        rows.append({"start": start, "parent": parent, "cells": cells})
    return rows


def frames(queue: Queue, pool: int, window: int) -> list[dict[str, Any]]:
    """The tree after each request. They all wait from the start, and run one at a time."""
    memory = PagedMemory(pool, block_size=1)
    scheduler = Scheduler(memory, Policy(max_sequences=1, window=window))
    requests = [Request([*map(ord, prompt)], len(reply) + 1) for prompt, reply in queue]
    for request in requests:
        scheduler.add(request)
    found: list[dict[str, Any]] = []
    before: set[str] = set()
    while scheduler.busy:
        (sequence,) = scheduler.advance(scheduler.schedule())
        prompt, reply = queue[index := requests.index(sequence.request)]
        if rest := reply[len(sequence.output) :]:
            sequence.tokens.append(ord(rest[0]))
            continue
        scheduler.finish(sequence)
        after, cached = _node_ends(memory.cache), sequence.request.cached_tokens or 0
        waiting = [(requests.index(one), memory.cached_length(one)) for one in scheduler.waiting]
        rows = _rows(before, after, prompt + reply, cached)
        free = len(memory.pool.free)
        found.append(
            {"request": index, "cached": cached, "waiting": waiting, "rows": rows, "free": free}
        )
        before = after
    return found


class RadixTree(Widget):
    def __init__(self, workload: str = "chats") -> None:
        if workload not in WORKLOADS:
            raise ValueError(f"workload must be one of {', '.join(WORKLOADS)}; got {workload!r}.")
        workloads = {
            name: {
                "prompts": [prompt for prompt, _ in queue],
                "key": KEYS[name],
                "runs": {
                    order: {str(pool): frames(queue, pool, window) for pool in POOLS}
                    for order, window in WINDOWS.items()
                },
            }
            for name, queue in WORKLOADS.items()
        }
        super().__init__(
            data={"workloads": workloads, "pools": list(POOLS)},
            settings={"step": 4, "workload": workload, "pool": POOLS[1], "order": "arrival"},
        )
