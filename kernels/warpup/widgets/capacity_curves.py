"""Latency against the rate of requests, for each way of batching, from the recording `capacity`."""

from warpup.measure import capacity_runs, recordings
from warpup.measure.capacity_runs import POLICIES, TARGETS, TRACES
from warpup.widgets.base import Widget


class CapacityCurves(Widget):
    def __init__(self) -> None:
        recording = recordings.load("capacity")
        (setup,) = recording.where(name="setup")
        curves = {
            trace: [
                {
                    "name": policy.replace("free-", "free, "),
                    "loads": recording.where(trace=trace, policy=policy),
                    **{t: capacity_runs.capacity(recording, trace, policy, t) for t in TARGETS},
                }
                for policy in POLICIES
            ]
            for trace in TRACES
        }
        notes = [
            f"Each rate is {capacity_runs.SECONDS} s of Poisson arrivals, or "
            f"{capacity_runs.MOST_REQUESTS:,} requests if that is fewer, drawn from the trace.",
            capacity_runs.CREDIT,
            setup["modelled"],
            recording.provenance(replayed=True),
        ]
        super().__init__(
            data={
                "traces": TRACES,
                "targets": setup["targets"],
                "queueing": capacity_runs.QUEUEING_S,
                "curves": curves,
                "label": " ".join(notes),
            },
            settings={"trace": "sharegpt", "target": "strict"},
        )
