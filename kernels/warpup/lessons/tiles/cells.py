"""One step, timed with several tiles."""

from collections.abc import Sequence
from functools import partial

from warpup.measure.contenders import Attention, compete
from warpup.measure.experiments import obtain
from warpup.measure.workload import Workload
from warpup.notebook.html import Output, bars
from warpup.notebook.timings import rows_at, source_of, speed_bar, title_of
from warpup.ops.tiles import Tiles


def sweep(attention: Attention, candidates: Sequence[Tiles], **workload: int) -> Output:
    """Time one step with each of several tile settings."""
    shape = Workload(**workload)  # type: ignore[arg-type]
    functions = {str(tiles): partial(attention, tiles=tiles) for tiles in candidates}
    result = obtain("tiles", lambda: compete(functions, shape.fitted()))
    found = rows_at(result, shape)
    rows = {
        str(Tiles(r["m"], r["n"], r["warps"], r["stages"])) if "m" in r else r["name"]: r
        for r in found
        if result.path is None or r["name"] == attention.__name__
    }
    return bars(
        title_of(found, shape), [speed_bar(n, rows.get(n)) for n in functions], source_of(result)
    )
