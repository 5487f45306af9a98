"""The chapter's widgets."""

import warpup
from warpup.lessons.inside.widgets.swizzle import Swizzle, place
from warpup.lessons.tiles.steps.ordered import ordered
from warpup.notebook.widgets.banks import Banks
from warpup.ops.attention.reference import random_inputs


def test_the_drawn_swizzle_is_the_one_that_triton_uses():
    with warpup.simulate() as profile:
        ordered(*random_inputs(1, 1, 64, 64))
    copy = next(s for s in profile.sites if s.opcode.startswith("cp.") and s.space == "shared")
    first_row = copy.worst_addresses[0] // 128
    for lane, address in enumerate(copy.worst_addresses):
        assert address == place(first_row + lane // 8, lane % 8, phases=8)
    assert [layout["wavefronts"] for layout in Swizzle().data["layouts"].values()] == [8, 4, 2, 1]
    assert {
        len(access["passes"]) for access in Banks({"A100": profile}).data["groups"]["A100"]
    } == {4}
