"""What a choice of tiles does to the schedule, the SM and the speed."""

from functools import partial
from typing import Any

import torch
import traitlets

from warpup.hardware.cards import ARCHITECTURES, WARP_SIZE
from warpup.hardware.occupancy import occupancy
from warpup.lessons.tiles.experiments import (
    ARCHS,
    HEAD_SIZES,
    LENGTHS,
    MASKS,
    SIZES,
    STAGES,
    WARPS,
    compile_setting,
    ordered_step,
    tile_settings,
)
from warpup.measure import recordings
from warpup.measure.contenders import Attention, compete, peers
from warpup.measure.experiments import has_gpu
from warpup.measure.rates import tflops
from warpup.measure.recordings import Recording, Row
from warpup.measure.workload import GRID_TOKENS, GRID_WIDTH, Workload, workload_of
from warpup.notebook.definitions import latest
from warpup.notebook.tracebacks import describe
from warpup.notebook.widgets.base import Widget
from warpup.ops.tiles import Tiles
from warpup.runtime.target import arch_of


def _key(*parts: object) -> str:
    return " ".join(map(str, parts))


def _tiles_key(row: Row) -> str:
    return _key(row["m"], row["n"], row["warps"], row["stages"])


def _builds(recording: Recording) -> dict[str, list[Any]]:
    result = {}
    for row in recording.rows:
        usage = (row["registers"], row["shared_bytes"])
        fit = occupancy(ARCHITECTURES[row["arch"]], WARP_SIZE * row["warps"], *usage)
        key = _key(row["arch"], row["head_size"], row["mask"], _tiles_key(row))
        result[key] = [*usage, row["spill_bytes"], fit.blocks, fit.limit]
    return result


def _speeds(recording: Recording) -> dict[str, Any]:
    masks = {options: name for name, options in MASKS.items()}
    cases: dict[str, dict[str, Any]] = {}
    for row in recording.rows:
        shape = workload_of(row)
        key = _key(shape.head_size, masks[shape.causal, shape.window], shape.length)
        case = cases.setdefault(key, {"tiles": {}, "peer": None})
        if "m" in row:
            case["tiles"][_tiles_key(row)] = tflops(row)
        else:
            case["peer"] = [row["name"], tflops(row)]
    return {"cases": cases, "source": recording.provenance()}


class TileExplorer(Widget):
    """The figures are recordings of the step `ordered`. In a notebook, a button also compiles
    `attention` (that step, or the reader's version of it) and times it if there is a GPU."""

    request = traitlets.Dict().tag(sync=True)
    reply = traitlets.Dict().tag(sync=True)

    def __init__(self, attention: Attention | None = None, **settings: object) -> None:
        self._attention = latest(attention) if attention else ordered_step
        builds = recordings.load("tile-builds")
        timed = [recordings.read(path) for path in reversed(recordings.paths("tiles"))]
        cards = {
            arch: {
                "name": ARCHITECTURES[arch].card,
                "sms": ARCHITECTURES[arch].sms,
                "shared": ARCHITECTURES[arch].shared_per_block,
                "warps": ARCHITECTURES[arch].warps_per_sm,
                "stages": sorted({tiles.stages for tiles in tile_settings(arch)}),
            }
            for arch in reversed(ARCHS)
        }
        super().__init__(
            data={
                "sizes": SIZES,
                "warps": WARPS,
                "stages": STAGES,
                "lengths": LENGTHS,
                "headSizes": HEAD_SIZES,
                "masks": MASKS,
                "tokens": GRID_TOKENS,
                "modelWidth": GRID_WIDTH,
                "cards": cards,
                "builds": _builds(builds),
                "buildSource": builds.provenance(),
                "speeds": {recording.machine.arch: _speeds(recording) for recording in timed},
            },
            settings={"m": 64, "n": 64, "warps": 4, "stages": 3, "length": 1024}
            | {"mask": "causal", "head_size": 128, "arch": "sm_90", **settings},
        )

    @traitlets.observe("request")
    def _answer(self, change: Any) -> None:
        self.reply = {**self.request, "text": "Compiling…", "working": True}
        attention = None
        try:
            attention = self._attention()
            text = self.try_out(self.request["settings"])
        except Exception as error:  # nobody sees an exception in a widget's callback
            text = describe(error, attention)
        self.reply = {**self.request, "text": text}

    def try_out(self, s: dict[str, Any]) -> str:
        """Compile these settings for the GPU at hand and time them; or, with none, only compile."""
        attention = self._attention()
        tiles = Tiles(s["m"], s["n"], s["warps"], s["stages"])
        on_gpu = has_gpu()
        arch = arch_of(torch.device("cuda")) if on_gpu else s["arch"]
        text = f"{compile_setting(attention, arch, s['head_size'], s['mask'], tiles)}."
        if not on_gpu:
            return f"{text} There is no GPU here to time it on."

        shape = Workload.on_grid(s["length"], s["head_size"], *MASKS[s["mask"]]).fitted()
        functions: dict[str, Attention] = {
            "this kernel": partial(attention, tiles=tiles),
            **({} if shape.window else peers()),
        }
        results = [
            f"{row['name']} {row.get('skipped') or f'{tflops(row):.1f} TFLOP/s'}"
            for row in compete(functions, shape)
        ]
        return f"{text} Measured just now on {torch.cuda.get_device_name()}: {'; '.join(results)}."
