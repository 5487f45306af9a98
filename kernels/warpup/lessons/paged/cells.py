"""The check and the tables of "PagedAttention"."""

from collections.abc import Callable
from random import Random
from typing import Any

from warpup.lessons.decode.cells import speed_bars
from warpup.lessons.decode.experiments import Kernel
from warpup.lessons.paged.block_sizes import BLOCK_SIZES, time_block_sizes
from warpup.lessons.paged.experiments import FORKED_REQUESTS, POLICIES, RATES, REQUESTS, WIDTHS
from warpup.measure.cost_fit import fitted
from warpup.measure.figures import Figure
from warpup.measure.rates import gigabytes_per_second
from warpup.measure.recordings import Recording, load
from warpup.measure.replay_reports import metric_text
from warpup.notebook.html import Bar, Output, bars, table
from warpup.serving.memory import PagedMemory
from warpup.serving.requests import Batch, Request

MOVES, MOST_SEQUENCES = 1000, 6
TRACES = {"short": "Short chats", "sharegpt": "ShareGPT", "azure": "Azure"}
MEMORIES = {"max": "Maximum", "pow2": "Power of two", "exact": "True length", "paged": "Paged"}
# From Kwon et al. (2023): Figure 2, and section 6.3.
PAPER_HOLDING = {"max": 0.204, "pow2": 0.268, "exact": 0.382, "paged": 0.963}
PAPER_SAVED = {"samples": "16% to 31%", "beams": "44% to 66%"}


def compare_with_engine(
    pool_class: Callable[[int, int], Any],
    sequence_class: Callable[[], Any],
    append: Callable[[Any, Any, str], None],
    fork: Callable[[Any, Any], Any],
    finish: Callable[[Any, Any], None],
) -> str:
    """Make the same random moves with the chapter's pool and with `PagedMemory`, and raise at the
    first one after which their tables or their counts of owners differ."""
    random, batch = Random(0), Batch()
    pool, memory = pool_class(MOVES, 4), PagedMemory(MOVES, 4, prefix_cache=False)
    request = Request([], MOVES, MOST_SEQUENCES)
    yours, ours = [sequence_class()], request.sequences
    for number in range(1, MOVES + 1):
        at = random.randrange(len(ours))
        move = random.choice(["append", "append", "fork", "finish"])
        if move == "fork" and len(ours) < MOST_SEQUENCES:
            yours.append(fork(pool, yours[at]))
            ours.append(memory.fork(ours[at]))
        elif move == "finish" and len(ours) > 1:
            finish(pool, yours.pop(at))
            memory.release(ours.pop(at))
        else:
            move = "append"
            append(pool, yours[at], "word")
            ours[at].tokens.append(0)
            memory.grow(request, batch)
            ours[at].computed += 1
        after = f"After move {number} ({move})"
        for your, our in zip(yours, ours, strict=True):
            if your.table != our.table:
                raise AssertionError(f"{after}, a table is {your.table}, and not {our.table}.")
        for block, (got, wanted) in enumerate(zip(pool.owners, memory.pool.owners, strict=True)):
            if got != wanted:
                raise AssertionError(f"{after}, block {block} counts {got} owners, not {wanted}.")
    return (
        f"The same tables and counts after each of {MOVES:,} moves, "
        f"with {len(batch.copies)} copies on write."
    )


def _modelled(recording: Recording) -> str:
    return f"{recording.where(name='model')[0]['label']} {recording.provenance(replayed=True)}"


def utilisation() -> Output:
    recording = load("paging")

    def cells(policy: str) -> list[str]:
        shares = [row["pool_holding"] for row in recording.where(name="load", policy=policy)]
        return [f"{share:.1%}" for share in (PAPER_HOLDING[policy], *shares)]

    return table(
        ["Memory", "The paper", *(TRACES[row["trace"]] for row in recording.where(name="trace"))],
        [[MEMORIES[policy], *cells(policy)] for policy in POLICIES],
        f"The share of the whole pool that holds tokens. In our columns {REQUESTS:,} requests "
        "arrive at once, and the mean leaves out the filling and the draining of the pool.",
        _modelled(recording),
    )


def rate_sweep() -> Output:
    recording = load("paging")

    def cells(policy: str) -> list[str]:
        rows = recording.where(name="rate", policy=policy)
        texts = (metric_text("ttft_p50_s", row["ttft_p50_s"]) for row in rows)
        return [text.replace(" ", "\N{NO-BREAK SPACE}") for text in texts]

    return table(
        ["Requests a second", *map(str, RATES)],
        [[MEMORIES[policy], *cells(policy)] for policy in POLICIES],
        f"The median time to the first token, for {REQUESTS:,} short chats that arrive at random.",
        _modelled(recording),
    )


def sharing() -> Output:
    recording = load("paging")

    def span(trace: str, search: str) -> str:
        rows = recording.where(trace=trace, search=search)
        return f"{rows[0]['saved']:.0%} to {rows[-1]['saved']:.0%}"

    traces = ("short", "sharegpt")
    return table(
        ["Blocks saved", "The paper", *(TRACES[trace] for trace in traces)],
        [
            [name, PAPER_SAVED[search], *(span(trace, search) for trace in traces)]
            for search, name in (("samples", "Parallel sampling"), ("beams", "Beam search"))
        ],
        f"From {WIDTHS[0]} to {WIDTHS[-1]} sequences a request, over {FORKED_REQUESTS} requests. "
        "Our beams choose their parents at random, with no model. "
        + recording.provenance(replayed=True),
    )


def recovery(tokens: int) -> Output:
    """What it costs the 7B model to get a preempted sequence's keys and values back."""
    model, machine = fitted("7B"), load("machine")
    (sizes,) = load("step-costs").where(model="7B", name="sizes")
    size = tokens * sizes["kv_bytes_per_token"]

    def swap(memory: str) -> Bar:
        trips = (machine.where(part="copies", name=f"{way}_{memory}")[0] for way in ("out", "in"))
        ms = sum(size / gigabytes_per_second(trip) / 1e6 for trip in trips)
        return Bar(f"Swap, {memory} host memory", ms, str(Figure(ms, "ms")))

    ms = model.cost.ms([(1, 0, tokens)])
    return bars(
        f"Recovering {tokens:,} tokens, whose cache is {size / 1e6:,.0f} MB",
        [Bar("Recompute", ms, str(Figure(ms, "ms"))), swap("pinned"), swap("pageable")],
        f"Recompute is one prefill step. {model}",
        f"A swap is worked out from the speed of one large copy each way. {machine.provenance()}",
    )


def block_sizes(paged: Kernel) -> Output:
    """Beside the step `split`. At the same number of stages Triton gives that one two buffers for
    keys and values, and `paged` one, so more of `paged`'s programs fit on an SM at once."""
    labels = {str(size): f"blocks of {size}" for size in BLOCK_SIZES}
    labels["contiguous"] = "contiguous"
    return speed_bars("blocks", lambda: time_block_sizes(paged), labels)
