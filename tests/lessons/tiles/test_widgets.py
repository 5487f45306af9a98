"""The chapter's widgets."""

import torch

from warpup.lessons.tiles.steps.ordered import ordered
from warpup.lessons.tiles.widgets.tile_explorer import TileExplorer
from warpup.measure import recordings


def test_the_text_accounts_for_the_shared_memory_of_every_setting_on_an_h100(says):
    page = "chapters/attention/tiles"
    says(page, r"2D \times (\texttt{BLOCK\_M} + 2 \times \text{stages} \times \texttt{BLOCK\_N})")
    says(page, "It then keeps one stage fewer in shared memory, or with a single stage, one tile")
    says(page, r"a tile of weights, of $2 \times \texttt{BLOCK\_M} \times \texttt{BLOCK\_N}$ bytes")
    rows = recordings.load("tile-builds").where(arch="sm_90")
    assert {row["m"] for row in rows} == {32, 64, 128}
    for row in rows:
        D, m, n, stages = (row[key] for key in ("head_size", "m", "n", "stages"))
        tiles, weights = (2 * stages, 0) if m >= 64 else (max(2 * (stages - 1), 1), 2 * m * n)
        assert row["shared_bytes"] == 2 * D * (m + tiles * n) + weights, row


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
