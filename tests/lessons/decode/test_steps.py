"""The decode kernels on a contiguous cache."""

from functools import partial

import pytest

from warpup.lessons.decode.steps.grouped import grouped
from warpup.lessons.decode.steps.per_head import per_head
from warpup.lessons.decode.steps.split import split
from warpup.ops.paged.reference import check, contiguous, random_inputs

LENGTHS = [1, 17, 127, 129, 64]
STEPS = {"per_head": per_head, "grouped": grouped, "1": split, "3": partial(split, splits=3)}


@pytest.mark.parametrize("name", STEPS)
def test_contiguous_steps(device, name):
    inputs = random_inputs(LENGTHS, heads=6, device=device)
    check(STEPS[name](*contiguous(inputs)), inputs)
