"""The pictures and tables of "Chunked prefill"."""

from collections.abc import Mapping
from html import escape

from warpup.lessons.chunked import stall
from warpup.lessons.chunked.stall import first_token_ms, is_whole, longest_gap_ms, prompt_tokens
from warpup.measure.cost_fit import Fitted
from warpup.measure.experiments import obtain
from warpup.measure.figures import Figure
from warpup.measure.recordings import Recording, Row, median_ms
from warpup.notebook.html import Bar, Output, bars, table
from warpup.serving.costs import CostModel
from warpup.serving.replay_result import Result

PRICES = {  # each one's unit, and how many of that make a millisecond
    "step": ("ms", 1),
    "sequence": ("µs", 1e3),
    "token": ("µs", 1e3),
    "token_past_knee": ("µs", 1e3),
    "knee": ("tokens", 1),
    "decode_key": ("ns", 1e6),
    "pair": ("ns", 1e6),
}
LATENCIES = {
    "tbt_p50_s": "TBT P50",
    "tbt_p99_s": "TBT P99",
    "ttft_p50_s": "TTFT P50",
    "ttft_p99_s": "TTFT P99",
}


def ms_text(seconds: float | None) -> str:
    """In milliseconds, for a table or a sentence that gives the unit itself."""
    return str(Figure(1000 * (seconds or 0), "ms")).removesuffix(" ms")


def _strip(row: Row, span: float) -> tuple[str, str]:
    """One run's steps as boxes along a line of `span` milliseconds, in HTML and as text."""
    name = "The prompt whole" if is_whole(row) else f"A budget of {row['token_budget']:,}"
    gap = f"longest gap {Figure(longest_gap_ms(row), 'ms')}"
    first = f"The newcomer's first token takes {Figure(first_token_ms(row), 'ms')}."
    boxes = "".join(
        f'<i class="{"wu-s" if prompt_tokens(step) else "wu-q"}" style="padding-right:1px;'
        f'background-clip:content-box;width:{100 * step["ms"] / span:.2f}%"></i>'
        for step in row["steps"]
    )
    return (
        f'<div class="wu-meter"><div><span>{name}</span><strong>{gap}</strong></div>'
        f'<div class="wu-track" style="display:flex;height:24px">{boxes}</div>'
        f"<small>{first}</small></div>",
        f"{name}: {gap}. {first}",
    )


def obtain_stall() -> Recording:
    return obtain("stall", stall.rows)


def stall_steps(recording: Recording, *policies: str) -> Output:
    """The steps of the experiment `stall` under these ways of batching, on one scale of time."""
    rows = [row for policy in policies for row in recording.where(name="stall", batching=policy)]
    if not rows:
        raise ValueError("The stall is measured for `prefill-first` and `stall-free` only.")
    span = max(sum(step["ms"] for step in row["steps"]) for row in rows)
    title = (
        "{model} model: {decodes} streams of {context:,} tokens, and a new prompt of {prompt:,}"
    ).format(**rows[0])
    note = f"Each box is a step, and the full width is {Figure(span, 'ms')}. "
    note += recording.provenance()
    strips, lines = zip(*(_strip(row, span) for row in rows), strict=True)
    return Output(
        f'<div class="wu-title">{escape(title)}</div>{"".join(strips)}<div class="wu-legend">'
        '<span><i class="wu-q"></i>decodes only</span>'
        '<span><i class="wu-s"></i>has tokens of the prompt</span></div>'
        f'<p class="wu-note">{escape(note)}</p>',
        "\n".join([title, *lines, note]),
    )


def prefill_times(recording: Recording) -> Output:
    """What each budget adds to the prefill of one prompt, with nothing else running."""
    rows = sorted(recording.where(name="prefill"), key=lambda row: -row["token_budget"])
    whole = median_ms(rows[0])

    def bar(row: Row) -> Bar:
        ms = median_ms(row)
        if is_whole(row):
            return Bar("whole", ms, str(Figure(ms, "ms")), ours=False)
        value = f"{Figure(ms, 'ms')} · {'+' * (ms >= whole)}{Figure(ms / whole - 1, '%')}"
        return Bar(f"chunks of {row['token_budget']:,}", ms, value)

    title = "{model} model: the prefill of {prompt:,} tokens, alone".format(**rows[0])
    return bars(title, [*map(bar, rows)], recording.provenance())


def prices(predicted: CostModel, model: Fitted) -> Output:
    rows = [
        (
            f"{name}, {unit}",
            *(f"{getattr(one, name) * scale:.3g}" for one in (predicted, model.cost)),
        )
        for name, (unit, scale) in PRICES.items()
    ]
    return table(["price", "from the roofline", "fitted"], rows, f"Fitted to {model.source}.")


def latencies(heading: str, results: Mapping[object, Result], model: Fitted) -> Output:
    """A row of percentiles for each replay."""
    summaries = {name: result.summary() for name, result in results.items()}
    rows = [
        (name, *(ms_text(summary[key]) for key in LATENCIES)) for name, summary in summaries.items()
    ]
    return table([heading, *LATENCIES.values()], rows, f"Times are in ms. {model}")
