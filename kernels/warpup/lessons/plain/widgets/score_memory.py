"""The memory that plain attention needs, against the length of the sequence."""

from warpup.notebook.widgets.base import Widget


class ScoreMemory(Widget):
    def __init__(self) -> None:
        super().__init__(
            data={"cards": {"T4": 16e9, "H100": 80e9}, "itemsize": 2},
            settings={"length": 4096, "heads": 64, "head_size": 128},
        )
