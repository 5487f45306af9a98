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
    return read_trace(Path(os.environ["WARPUP_TRACES"]) / NAMES[name])
