"""Where the parts of a GPT's layer fall on a card's roofline, in prefill and in decode."""

import re
from typing import Any

from warpup.lessons.roofline.experiments import PHASES, rates
from warpup.lessons.roofline.layer_arithmetic import crossing_batch, layer_costs
from warpup.lessons.roofline.steps.gpt_block import MODELS
from warpup.measure import recordings
from warpup.notebook.widgets.base import Widget

BATCHES = [2**power for power in range(11)]
LENGTHS = [2**power for power in range(4, 15)]
# The bytes of an activation and of a weight, and which roof applies.
DTYPES = {"float32": (4, 4, "single"), "16-bit": (2, 2, "half"), "8-bit weights": (2, 1, "half")}
# From NVIDIA's datasheets, without sparsity or TF32. The A100 and H100 are the 80 GB SXM cards.
DATASHEETS = {
    "T4": {"memory": 16e9, "bandwidth": 320e9, "single": 8.1e12, "half": 65e12},
    "L4": {"memory": 24e9, "bandwidth": 300e9, "single": 30.3e12, "half": 121e12},
    "A100": {"memory": 80e9, "bandwidth": 2039e9, "single": 19.5e12, "half": 312e12},
    "H100": {"memory": 80e9, "bandwidth": 3350e9, "single": 67e12, "half": 989e12},
}


def cards() -> dict[str, dict[str, Any]]:
    """Measured roofs for the cards that have a recording, and the datasheet's for the others."""
    found: dict[str, dict[str, Any]] = {
        name: sheet | {"source": "The roofs are the datasheet's, which no kernel reaches."}
        for name, sheet in DATASHEETS.items()
    }
    for recording in map(recordings.read, recordings.paths("roofline")):
        roof = rates(recording)
        for name in set(re.findall(r"\w+", str(recording.machine.card))) & set(found):
            found[name] |= {
                "bandwidth": roof["memory"],
                "single": roof["float32"],
                "half": roof.get("bfloat16") or roof["float16"],
                "source": f"The roofs were measured on {recording.machine}.",
            }
    return found


def _grid(width: int, phase: str, itemsize: int, weight_size: int) -> list[list[list[Any]]]:
    return [
        [list(layer_costs(width, phase, b, n, itemsize, weight_size).values()) for n in LENGTHS]
        for b in BATCHES
    ]


class RooflineExplorer(Widget):
    def __init__(self) -> None:
        costs = {
            f"{model} {dtype} {phase}": _grid(shape["width"], phase, itemsize, weight_size)
            for model, shape in MODELS.items()
            for dtype, (itemsize, weight_size, _) in DTYPES.items()
            for phase in PHASES
        }
        roofs = cards()
        crossings = {
            f"{name} {model} {dtype}": crossing_batch(
                shape["width"], card[kind] / card["bandwidth"], itemsize, weight_size
            )
            for name, card in roofs.items()
            for model, shape in MODELS.items()
            for dtype, (itemsize, weight_size, kind) in DTYPES.items()
        }
        super().__init__(
            data={
                "cards": roofs,
                "crossings": crossings,
                "models": MODELS,
                "dtypes": DTYPES,
                "batches": BATCHES,
                "lengths": LENGTHS,
                "costs": costs,
            },
            settings={
                "card": "H100",
                "model": "GPT-3",
                "dtype": "16-bit",
                "batch": 1,
                "length": 1024,
            },
        )
