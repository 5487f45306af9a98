"""The chapter's widgets."""

import torch

from warpup.lessons.tiles.steps.ordered import ordered
from warpup.lessons.tiles.widgets.tile_explorer import TileExplorer


def test_the_tile_widget_compiles_the_readers_own_function():
    seen = []

    def mine(*tensors, tiles, **mask):
        seen.append(tiles.m)
        return ordered(*tensors, tiles=tiles, **mask)

    widget = TileExplorer(mine, m=32, n=32, head_size=64)
    widget.request = {"settings": widget.settings, "number": 1}
    assert set(seen) == {32}
    assert "registers a thread" in widget.reply["text"]
    assert ("TFLOP/s" in widget.reply["text"]) == torch.cuda.is_available()
    widget.request = {"settings": widget.settings | {"m": 48}, "number": 2}
    assert "Tiles.m must be one of" in widget.reply["text"]
