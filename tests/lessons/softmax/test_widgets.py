"""The reduction stepper's rounds."""

import pytest
import torch

import warpup
from warpup.lessons.softmax.widgets.reduction import METHODS, VALUES, Reduction

BUTTERFLY = """
__global__ void butterfly(const int* x, int* rows) {
    int value = x[threadIdx.x];
    for (int round = 0; round < 4; round++) {
        value += __shfl_xor_sync(0xffff, value, 8 >> round);
        rows[16 * round + threadIdx.x] = value;
    }
}
"""


@pytest.mark.parametrize("method", METHODS)
def test_every_thread_ends_with_the_result(method):
    values = Reduction().data["methods"][method]["values"]
    assert values["sum"][-1] == [sum(VALUES)] * 16
    assert values["max"][-1] == [max(VALUES)] * 16


def test_only_a_round_with_a_barrier_crosses_between_warps():
    for each in METHODS["warps"]:
        crosses = any(
            u // 4 != t // 4 for t, sources in enumerate(each["sources"]) for u in sources
        )
        assert crosses == each["barrier"]


def test_the_butterfly_is_that_of_a_real_warp(device):
    rows = torch.zeros(4, 16, dtype=torch.int32, device=device)
    x = torch.tensor(VALUES, dtype=torch.int32, device=device)
    warpup.CudaKernel(BUTTERFLY, "butterfly")[1, 16](x, rows)
    assert rows.tolist() == Reduction().data["methods"]["shuffles"]["values"]["sum"][1:]


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match="tree, shuffles, warps; got 'atomic'"):
        Reduction("atomic")
