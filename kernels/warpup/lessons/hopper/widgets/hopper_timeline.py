"""The last Hopper kernel's producer, consumers and tile order: modelled, beside measured speeds."""

from itertools import product

from warpup.lessons.hopper import schedule
from warpup.lessons.hopper.experiments import (
    ORDERS,
    SETTINGS,
    impossible,
    setting,
    settings_workload,
)
from warpup.measure import recordings
from warpup.measure.contenders import CUDNN
from warpup.measure.rates import tflops
from warpup.notebook.widgets.base import Widget
from warpup.ops.attention.hopper import TUNED

WINDOW = 8000  # cycles in the picture


def _inside(head_size: int, consumers: int, stages: int) -> dict[str, object]:
    spans = schedule.timeline(head_size, consumers, stages, 12)
    return {
        "impossible": impossible(head_size, consumers, stages),
        "spans": [span for span in spans if span.start < WINDOW],
        "share": schedule.tensor_share(head_size, consumers, stages),
    }


def _across(head_size: int, consumers: int, order: str) -> dict[str, object]:
    shape = settings_workload(head_size)
    heads, head_bytes = shape.batch * shape.heads, 4 * shape.length * head_size
    (megabytes,) = setting(2, 2, order).constants("SECTION_MB", arch="sm_90")
    section = min(max(megabytes * 2**20 // head_bytes, 1), heads)
    costs = schedule.key_tiles(shape.length, 64 * consumers, causal=True)
    spread = schedule.spread(heads, costs, section, dynamic=order != "dealt")
    return {"finish": spread.finish, "megabytes": spread.heads * head_bytes / 2**20}


class HopperTimeline(Widget):
    def __init__(self) -> None:
        timed = recordings.load("hopper-settings")
        sizes = dict.fromkeys(each[:3] for each in SETTINGS)
        data = {
            "inside": {"{} {} {}".format(*size): _inside(*size) for size in sizes},
            "across": {
                "{} {} {}".format(*key): _across(*key) for key in product(TUNED, (1, 2, 3), ORDERS)
            },
            "speeds": {f"{r['head_size']} {r['name']}": tflops(r) for r in timed.rows},
            "shapes": {str(size): str(settings_workload(size)) for size in TUNED},
            "peer": CUDNN,
            "source": timed.provenance(),
            "assumed": {"copy": schedule.COPY, "gap": schedule.GAP},
            "window": WINDOW,
        }
        super().__init__(data, {"size": 128, "consumers": 2, "stages": 2, "order": "sections"})
