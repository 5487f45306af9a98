"""How the programs of the split-KV kernel fill a card's SMs, beside its recorded speed."""

from itertools import product
from typing import NamedTuple

import torch

from warpup.hardware.cards import ARCHITECTURES, Architecture
from warpup.hardware.occupancy import occupancy
from warpup.hardware.rounding import ceil_div
from warpup.lessons.decode.experiments import HEAD_SIZE, HEADS, KV_HEADS, SPLITS
from warpup.lessons.decode.tables import split_speeds
from warpup.measure import recordings
from warpup.notebook.widgets.base import Widget
from warpup.ops.tiles import Tiles
from warpup.runtime.compiler import compile
from warpup.runtime.target import Capture, using

CARDS = [ARCHITECTURES[name] for name in ("sm_75", "sm_80", "sm_90")]
CHOICES = {"batch": [1, 4, 16, 64], "length": [512, 4096, 32_768], "splits": list(SPLITS)}


class Fit(NamedTuple):
    """The step `split`, as compiled for one card."""

    sms: int
    resident: int  # programs that an SM holds at once
    tile: int  # keys in each step of the loop


class Launch(NamedTuple):
    share: int  # keys of a full split
    used: int  # splits that have any keys
    programs: int  # that have any keys
    waves: int


def fit_on(card: Architecture) -> Fit:
    from warpup.lessons.decode.steps.split import split_kernel  # needs Triton

    q, floats = torch.empty(1, HEAD_SIZE, dtype=torch.float16), torch.empty(1)
    with using(Capture(card.name)):
        tile = Tiles.starter(q).n
    tensors = (q, q, q, floats.int(), floats, floats)
    sizes = (KV_HEADS, HEADS // KV_HEADS, HEAD_SIZE, tile, 16)
    built = compile(split_kernel, *tensors, 4096, 1.0, *sizes, arch=card.name)
    assert built.threads is not None
    return Fit(
        card.sms, occupancy(card, built.threads, built.registers, built.shared_bytes).blocks, tile
    )


def launch(fit: Fit, batch: int, length: int, splits: int) -> Launch:
    share = ceil_div(length, splits * fit.tile) * fit.tile
    used = ceil_div(length, share)
    programs = batch * KV_HEADS * used
    return Launch(share, used, programs, ceil_div(programs, fit.sms * fit.resident))


class SplitKV(Widget):
    def __init__(self) -> None:
        runs = [recordings.read(path) for path in recordings.paths("decode-steps")]
        cards = {}
        for card in CARDS:
            fit, settings = fit_on(card), product(*CHOICES.values())
            launches = {f"{b} {n} {s}": launch(fit, b, n, s) for b, n, s in settings}
            run = next((run for run in runs if card.card in (run.machine.card or "")), None)
            cards[card.card] = fit._asdict() | {
                "launches": launches,
                "speeds": split_speeds(run) if run else {},
                "source": run.provenance() if run else "",
            }
        super().__init__(
            data={"cards": cards, "choices": CHOICES, "heads": KV_HEADS},
            settings={"card": "H100", "batch": 1, "length": 32_768, "splits": 1},
        )
