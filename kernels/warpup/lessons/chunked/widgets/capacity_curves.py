"""Latency against the rate of requests, for each way of batching, from the recording `capacity`."""

from warpup.lessons.chunked.capacity import (
    CREDIT,
    MOST_REQUESTS,
    POLICIES,
    QUEUEING_S,
    SECONDS,
    TARGETS,
    TRACES,
    capacity,
)
from warpup.measure import recordings
from warpup.notebook.widgets.base import Widget


class CapacityCurves(Widget):
    def __init__(self) -> None:
        recording = recordings.load("capacity")
        (setup,) = recording.where(name="setup")
        curves = {
            trace: [
                {
                    "name": policy.replace("free-", "free, "),
                    "loads": recording.where(trace=trace, policy=policy),
                    **{t: capacity(recording, trace, policy, t) for t in TARGETS},
                }
                for policy in POLICIES
            ]
            for trace in TRACES
        }
        notes = [
            f"Each rate is {SECONDS} s of Poisson arrivals, or "
            f"{MOST_REQUESTS:,} requests if that is fewer, drawn from the trace.",
            CREDIT,
            setup["modelled"],
            recording.provenance(replayed=True),
        ]
        super().__init__(
            data={
                "traces": TRACES,
                "targets": setup["targets"],
                "queueing": QUEUEING_S,
                "curves": curves,
                "label": " ".join(notes),
            },
            settings={"trace": "sharegpt", "target": "strict"},
        )
