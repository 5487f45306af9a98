"""Every `ldmatrix` in one pass of the CUDA C++ attention kernel, from the simulator's trace."""

from typing import Any

from warpup.hardware.banks import passes
from warpup.lessons.inside.widgets.swizzle import PIECE
from warpup.lessons.swizzles.counters import (
    LAYOUT_CASES,
    LENGTH,
    compare_ldmatrix,
    kernel_for,
    ldmatrix_sites,
)
from warpup.lessons.tensor_cores.by_hand import name_of
from warpup.measure import recordings
from warpup.measure.recordings import Recording, Row
from warpup.notebook.widgets.base import Widget
from warpup.simulator.profile import Site

LAYOUTS = {"ldmatrix": "plain", "padded": "padded", "swizzled": "swizzled"}


def _instructions(sites: list[Site], pitch: int) -> list[dict[str, Any]]:
    """Places are counted in pieces from the start of the first key, and a row has `pitch`."""
    tile = min(min(site.worst_addresses) for site in sites)
    result = []
    for site in sites:
        places = [(address - tile) // PIECE for address in site.worst_addresses]
        key, piece = divmod(places[0], pitch)  # lane 0's row is one that no layout reorders
        result.append(
            {
                "key": key,
                "feature": 8 * piece,
                "places": [place - key * pitch for place in places],
                "passes": passes(site.worst_addresses, site.width, pairing=False),
            }
        )
    return sorted(result, key=lambda instruction: (instruction["key"], instruction["feature"]))


def _tile(case: Row, recording: Recording) -> dict[str, Any]:
    sites = ldmatrix_sites(case)
    pitch = (case["head_size"] + case["constants"].get("PAD", 0)) // 8
    total = compare_ldmatrix(case, recording)
    return {
        "pitch": pitch,
        "K": _instructions([site for site in sites if ".trans" not in site.opcode], pitch),
        "V": _instructions([site for site in sites if ".trans" in site.opcode], pitch),
        "simulated": total.simulated,
        "counted": total.counted,
    }


class OperandBanks(Widget):
    def __init__(self) -> None:
        recording = recordings.load("by-hand-counters")
        tiles: dict[str, Any] = {}
        for case in LAYOUT_CASES:
            by_keys = tiles.setdefault(LAYOUTS[name_of(kernel_for(case))], {}).setdefault(
                str(case["head_size"]), {}
            )
            by_keys[str(case["constants"]["BLOCK_N"])] = _tile(case, recording)
        super().__init__(
            data={"tiles": tiles, "length": LENGTH, "source": recording.provenance()},
            settings={"layout": "plain", "size": "64", "keys": "64", "operand": "K", "at": 0},
        )
