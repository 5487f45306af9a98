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
    figures,
)
from warpup.measure import recordings
from warpup.measure.figures import look_up
from warpup.notebook.widgets.base import Widget

BASELINE = "prefill-first"
NAMES = {
    BASELINE: BASELINE,
    "stall-free-512": "stall-free, 512",
    "stall-free-2048": "stall-free, 2,048",
}


class CapacityCurves(Widget):
    def __init__(self) -> None:
        recording = recordings.load("capacity")
        (setup,) = recording.where(name="setup")
        quoted = figures(recording)
        curves = {
            trace: [
                {
                    "name": NAMES[policy],
                    "loads": recording.where(trace=trace, policy=policy),
                    **{t: capacity(recording, trace, policy, t) for t in TARGETS},
                    "text": {
                        target: {
                            "rate": look_up(quoted, [trace, target, policy, "rate"]),
                            "gain": look_up(quoted, [trace, target, policy, "over", BASELINE]),
                        }
                        for target in TARGETS
                    },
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
                "limits": {target: look_up(quoted, ["target", target]) for target in TARGETS},
                "queueing": QUEUEING_S,
                "curves": curves,
                "label": " ".join(notes),
            },
            settings={"trace": "sharegpt", "target": "strict"},
        )
