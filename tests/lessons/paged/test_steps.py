import pytest

from warpup.lessons.paged.steps.paged import paged
from warpup.ops.paged.reference import check, random_inputs

LENGTHS = [1, 17, 127, 129, 64]


@pytest.mark.parametrize(("block_size", "splits"), [(1, 1), (16, 8), (256, 3)])
def test_the_paged_step(device, block_size, splits, poisoned_outputs):
    inputs = random_inputs(LENGTHS, block_size=block_size, device=device)
    check(paged(*inputs[:5], splits=splits), inputs)
