"""How many blocks fit on an SM, and the waves in which a grid of equally long blocks then runs."""

from dataclasses import asdict
from itertools import product

from warpup.hardware.cards import ARCHITECTURES, KB, REGISTERS_PER_SM
from warpup.hardware.occupancy import occupancy
from warpup.notebook.widgets.base import Widget

CHOICES = {
    "threads": [32, 128, 256, 512, 1024],
    "registers": [32, 64, 128],
    "shared": [0, 16, 48, 96],  # KB
    "blocks": [1, 32, 132, 264, 265, 400, 528, 529, 594, 1056, 1100, 2000],
}


class BlockWaves(Widget):
    def __init__(self) -> None:
        cards = {}
        for arch in (ARCHITECTURES[name] for name in ("sm_75", "sm_80", "sm_90")):
            kernels = product(CHOICES["threads"], CHOICES["registers"], CHOICES["shared"])
            fits = {f"{t} {r} {kb}": asdict(occupancy(arch, t, r, kb * KB)) for t, r, kb in kernels}
            cards[arch.card] = asdict(arch) | {"fits": fits}
        super().__init__(
            data={"cards": cards, "choices": CHOICES, "registers": REGISTERS_PER_SM},
            settings={"card": "H100", "threads": 1024, "registers": 32, "shared": 0, "blocks": 594},
        )
