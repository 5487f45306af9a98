import pytest
import torch

import warpup
from warpup.basics.launching import step_kernel
from warpup.lessons.first_kernels.probes import EVERY_NTH
from warpup.lessons.first_kernels.widgets import thread_map
from warpup.lessons.first_kernels.widgets.sector_map import SectorMap
from warpup.runtime.cuda_kernel import kernel_file


@pytest.mark.parametrize("threads", thread_map.SHAPES)
@pytest.mark.parametrize("step", ["rows", "columns"])
def test_the_thread_map_is_that_of_the_real_kernel(step, threads):
    rows, cols, launch = thread_map.ROWS, thread_map.COLS, thread_map.launch(step, threads)
    kernel = step_kernel("matrix_add", step)
    who = "(blockIdx.y * gridDim.x + blockIdx.x) * 1000 + threadIdx.y * blockDim.x + threadIdx.x"
    signing = warpup.CudaKernel(kernel.source.replace("a[i] + b[i]", who), kernel.name)
    signed = torch.full((rows, cols), -1.0)
    signing[launch["grid"], launch["block"]](None, None, signed, rows, cols)
    drawn = torch.full((rows, cols), -2.0)
    for block, cells in enumerate(launch["cells"]):
        for thread, (row, col) in enumerate(cells):
            if row < rows and col < cols:
                drawn[row, col] = 1000 * block + thread
    assert torch.equal(drawn, signed)


def test_the_thread_map_names_its_kernels():
    with pytest.raises(ValueError, match="vector, rows, columns; got 'matrix'"):
        thread_map.ThreadMap("matrix")


def test_the_sector_map_agrees_with_the_simulator():
    data, kernel = SectorMap().data, kernel_file(EVERY_NTH)
    x, y = torch.randn(2048), torch.empty(32)
    for stride in data["strides"]["float"]:
        for offset in data["offsets"]:
            with warpup.simulate() as profile:
                kernel[1, 32](x[offset:], y, 32, stride)
            assert data["sectors"][f"float {stride} {offset}"] == profile.global_load_sectors
