"""The three public traces behind the book's replays, in the folder that WARPUP_TRACES names."""

import os
from functools import cache
from pathlib import Path

from warpup.serving.trace_files import read_trace
from warpup.serving.traces import Trace

NAMES = {
    "azure": "azure_conv.csv",
    "mooncake": "mooncake_conversation.jsonl",
    "sharegpt": "sharegpt_lengths.csv",
}
REQUESTS = {"azure": 19_366, "mooncake": 12_031, "sharegpt": 30_731}
MISSING = (
    f"Set WARPUP_TRACES to a folder with {', '.join(NAMES.values())}. "
    "docs/replay.md says where to get them."
)


def available() -> bool:
    folder = os.environ.get("WARPUP_TRACES")
    return bool(folder and all((Path(folder) / name).is_file() for name in NAMES.values()))


@cache
def load(name: str) -> Trace:
    if not available():
        raise RuntimeError(MISSING)
    path = Path(os.environ["WARPUP_TRACES"]) / NAMES[name]
    trace = read_trace(path)
    if len(trace.requests) != REQUESTS[name]:
        raise ValueError(
            f"{path} has {len(trace.requests):,} requests, and the public trace has "
            f"{REQUESTS[name]:,}. docs/replay.md says where to get the whole file."
        )
    return trace
