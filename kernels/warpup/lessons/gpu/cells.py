"""The cells that probe the reader's GPU, or else show the recording."""

from statistics import median

from warpup.hardware.cards import KB, WARP_SIZE
from warpup.lessons.gpu.probes import PARTS, STAY_NS, peak_gigabytes_per_second
from warpup.lessons.gpu.widgets.block_placement import BlockPlacement
from warpup.measure.experiments import obtain
from warpup.measure.figures import Figure
from warpup.measure.rates import gigabytes_per_second
from warpup.measure.recordings import Row, median_ms
from warpup.notebook.html import Bar, Output, bars, table

LEVELS = {"shared": "shared memory", "l1": "L1 cache", "l2": "L2 cache", "dram": "DRAM"}


def _parts(*parts: str) -> tuple[list[list[Row]], str]:
    """Each part's rows, and where they came from."""
    result = obtain("machine", lambda: [r for part in parts for r in PARTS[part]()])
    return [result.where(part=part) for part in parts], result.provenance()


def device_query() -> Output:
    ((card,),), source = _parts("device")
    facts = {
        "architecture": card["arch"],
        "SMs": card["sms"],
        "threads that an SM can hold": card["threads_per_sm"],
        "threads that the GPU can hold": card["sms"] * card["threads_per_sm"],
        "registers in an SM": card["registers_per_sm"],
        "most shared memory in an SM": f"{card['shared_per_sm'] // KB} KB",
        "L2 cache": f"{card['l2_bytes'] / KB**2:g} MB",
        "DRAM": f"{card['memory_bytes'] / KB**3:.1f} GiB",
        "SM clock, at most": f"{card['clock_khz'] / 1e6:.2f} GHz",
        "memory clock": f"{card['memory_clock_khz'] / 1e6:.3f} GHz",
        "memory bus": f"{card['bus_bits']:,} bits",
    }
    return table([card["name"], ""], facts.items(), source)


def placement() -> BlockPlacement:
    ((row,),), source = _parts("placement")
    return BlockPlacement(row, source)


def wave_times() -> Output:
    (rows,), source = _parts("waves")
    entries = [
        Bar(
            f"{row['blocks']:,} block{'s' * (row['blocks'] > 1)}",
            median_ms(row),
            str(Figure(1000 * median_ms(row), "µs")),
        )
        for row in rows
    ]
    stay = STAY_NS // 1000
    return bars(f"Each block stays {stay} µs, and {rows[0]['slots']} fit at once", entries, source)


def latencies() -> Output:
    (rows,), source = _parts("latency")
    entries = [
        Bar(
            LEVELS[row["name"]],
            median(row["cycles"]),
            " · ".join(str(Figure(median(row[unit]), unit)) for unit in ("cycles", "ns")),
        )
        for row in rows
    ]
    return bars("The wait for one load, with its address arithmetic", entries, source)


def l1_split() -> Output:
    (rows,), source = _parts("split")
    cycles = {(row["bytes"], row["shared"]): round(median(row["cycles"])) for row in rows}
    sizes, held = (sorted(set(values)) for values in zip(*cycles, strict=True))
    return table(
        ["array", *(f"holding {shared // KB} KB" for shared in held)],
        [[f"{size // KB} KB", *(cycles[size, shared] for shared in held)] for size in sizes],
        f"Cycles for one load from global memory, by the shared memory held. {source}",
    )


def latency_hiding() -> Output:
    """Reading speed against warps, beside what Little's law allows at an idle DRAM's latency."""
    ((card,), waits, rows), source = _parts("device", "latency", "hiding")
    (wait,) = (median(row["ns"]) for row in waits if row["name"] == "dram")
    peak = peak_gigabytes_per_second(card)
    speed = {(row["warps"], row["width"]): round(gigabytes_per_second(row)) for row in rows}
    lines = [
        [
            warps,
            round(min(card["sms"] * warps * WARP_SIZE * 4 / wait, peak)),
            speed[warps, 4],
            speed[warps, 16],
        ]
        for warps in sorted({warps for warps, _ in speed})
    ]
    heading = ["warps an SM", "predicted, 4 bytes", "measured, 4 bytes", "measured, 16 bytes"]
    return table(heading, lines, f"GB/s read, by the bytes that a thread has in flight. {source}")
