"""Compares policies on one trace, and shows the comparison as a table, as bars and as SVG."""

import textwrap
from collections.abc import Iterator
from html import escape
from typing import Any

import pandas as pd
from tqdm import tqdm

from warpup.measure.cost_fit import Fitted
from warpup.measure.figures import Figure
from warpup.measure.recordings import Row
from warpup.serving.policies import ReplayPolicy
from warpup.serving.replay import replay
from warpup.serving.traces import Trace

Report = dict[str, Any]  # what `warpup replay --json` prints

LABELS = {
    "completed": "Completed",
    "refused": "Refused",
    "preemptions": "Preemptions",
    "duration_s": "Duration",
    "tokens_per_s": "Output tokens a second",
    "batch_size": "Requests running",
    "kv_utilisation": "KV utilisation",
    "pool_fill": "Pool in use",
    "hit_rate": "Hit rate",
    "queueing_p50_s": "Queueing, P50",
    "queueing_p99_s": "Queueing, P99",
    "ttft_p50_s": "Time to first token, P50",
    "ttft_p99_s": "Time to first token, P99",
    "tbt_p50_s": "Time between tokens, P50",
    "tbt_p99_s": "Time between tokens, P99",
}
SHARES = ("kv_utilisation", "pool_fill", "hit_rate", "ideal_hit_rate", "pool_holding", "saved")
PLOTTED = ("kv_utilisation", "hit_rate", "ttft_p50_s", "ttft_p99_s", "tbt_p50_s", "tbt_p99_s")
BAR = 40  # characters
LINE = 20  # pixels


def compare(
    trace: Trace,
    policies: dict[str, ReplayPolicy],
    fitted: Fitted,
    num_blocks: int | None = None,
    rate: float | None = None,
) -> Report:
    num_blocks = fitted.num_blocks if num_blocks is None else num_blocks
    ideal = trace.ideal_hit_rate()
    progress = tqdm(policies.items(), unit="policy", disable=None, leave=False)
    return {
        "requests": len(trace.requests),
        "prompt_tokens": trace.prompt_tokens,
        "output_tokens": trace.output_tokens,
        **({} if ideal is None else {"ideal_hit_rate": ideal}),
        "rate": trace.rate if rate is None else rate,
        "num_blocks": num_blocks,
        "modelled": {
            "source": fitted.source,
            "median_error": fitted.error.median,
            "worst_error": fitted.error.worst,
        },
        "policies": {
            name: replay(trace, policy, fitted.cost, num_blocks, rate=rate).summary()
            for name, policy in progress
        },
    }


def metric_figure(metric: str, value: float) -> Figure:
    if metric in SHARES:
        return Figure(value, "%", decimals=1)
    if metric.endswith("_s") and metric != "tokens_per_s":
        return Figure(1000 * value, "ms") if value < 1 else Figure(value, "s")
    return Figure(value, decimals=int(value < 100 and not isinstance(value, int)))


def metric_text(metric: str, value: float | None) -> str:
    return "-" if value is None else str(metric_figure(metric, value))


def metric_figures(row: Row) -> dict[str, Figure]:
    return {key: metric_figure(key, n) for key, n in row.items() if isinstance(n, int | float)}


def _heading(report: Report) -> list[str]:
    lines = [
        "{requests:,} requests, with {prompt_tokens:,} prompt tokens and {output_tokens:,} output "
        "tokens, in a pool of {num_blocks:,} blocks.".format(**report)
    ]
    if report["rate"] is None:
        lines += ["The trace gives no times apart, so all arrive at once. --rate spreads them out."]
    else:
        lines += [f"They arrive at {report['rate']:.3g} a second."]
    if "ideal_hit_rate" in report:
        lines += [f"A cache with no limit would have a hit rate of {report['ideal_hit_rate']:.1%}."]
    else:
        lines += ["The trace names no prefixes, so no request finds another's in the cache."]
    return lines + [
        f"{name} refused {summary['refused']:,} of them as too long for its memory, and its "
        "figures leave them out. Raise --num-blocks."
        for name, summary in report["policies"].items()
        if summary["refused"]
    ]


def _bars(report: Report, metric: str) -> Iterator[tuple[str, float, str]]:
    """Each policy's name, the length of its bar from 0 to 1, and its value as text."""
    values = {name: summary[metric] for name, summary in report["policies"].items()}
    full = 1 if metric in SHARES else max(value or 0 for value in values.values())
    for name, value in values.items():
        yield name, value / full if value else 0.0, metric_text(metric, value)


def text(report: Report, fitted: Fitted) -> str:
    table = {
        name: {label: metric_text(metric, summary[metric]) for metric, label in LABELS.items()}
        for name, summary in report["policies"].items()
    }
    lines = [
        *_heading(report),
        textwrap.fill(str(fitted), 100),
        "",
        pd.DataFrame(table).to_string(),
    ]
    for metric in PLOTTED:
        lines += ["", f"{LABELS[metric]} (modelled)"]
        for name, length, value in _bars(report, metric):
            lines.append(f"  {name:<14}{'#' * round(BAR * length):<{BAR}} {value}")
    return "\n".join(lines)


def svg(report: Report, fitted: Fitted) -> str:
    """A browser shows it whether the file is named .svg or .html."""
    rows = [
        f'<text x="10">{escape(line)}</text>'
        for paragraph in (*_heading(report), str(fitted))
        for line in textwrap.wrap(paragraph, 90)
    ]
    for metric in PLOTTED:
        rows += ["", f'<text x="10" font-weight="600">{LABELS[metric]} (modelled)</text>']
        rows += [
            f'<text x="10">{escape(name)}</text>'
            f'<rect x="110" y="-12" width="{420 * length:.1f}" height="15" fill="#0072b2"/>'
            f'<text x="{116 + 420 * length:.1f}">{value}</text>'
            for name, length, value in _bars(report, metric)
        ]
    body = (f'<g transform="translate(0 {LINE * at})">{row}</g>' for at, row in enumerate(rows, 1))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{LINE * (len(rows) + 1)}" '
        'font-family="system-ui, sans-serif" font-size="13"><title>A modelled replay</title>'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(body)}</svg>\n'
    )
