"""The timing cells of "The engine"."""

from warpup.measure import engine_reports, recordings, roofline_runs, step_runs
from warpup.measure.profile_reports import StepProfile, profiles
from warpup.notebook.html import Bar, Output, bars, table
from warpup.notebook.timings import obtain
from warpup.widgets.step_time import StepTime


class Steps:
    """A few kinds of step of the 0.6B model: timed on the reader's GPU, or else as recorded."""

    def __init__(self) -> None:
        roofs = obtain("roofline", lambda: roofline_runs.roof_rows(*roofline_runs.this_gpu()))
        steps = obtain("step-profiles", step_runs.profiles)
        self.profiles = profiles(steps, roofs)
        self.source = (
            f"The {steps.rows[0]['model']} model in 16 bits. Each decode has about "
            f"{steps.rows[0]['context']:,} cached tokens. {steps.provenance()}"
        )

    def times(self, *, graphs: bool) -> Output:
        """With `graphs`, the table gains a column for the same steps as CUDA graphs."""

        def row(step: StepProfile) -> list[str]:
            times = [step.floor_ms, step.eager_ms, *[step.ms] * graphs]
            return [step.name, *(f"{ms:.2f}" for ms in times)]

        measured = ["no graph, ms", "graph, ms"] if graphs else ["measured, ms"]
        return table(
            ["step", "floor, ms", *measured], map(row, self.profiles.values()), self.source
        )

    def widget(self) -> StepTime:
        return StepTime(self.profiles, self.source)


def benchmark() -> Output:
    """The recording of `warpup bench engine`."""
    result = recordings.load("engine")
    speeds = engine_reports.throughputs(result)
    floor, ours = speeds[engine_reports.FLOOR], ("engine", "first run")
    entries = [
        Bar(name, speed, f"{speed:,.0f} tokens/s · {speed / floor:.0%}", ours=name in ours)
        for name, speed in speeds.items()
    ]
    notes = " ".join([*engine_reports.notes(result), result.provenance()])
    return bars(engine_reports.title(result), entries, notes)
