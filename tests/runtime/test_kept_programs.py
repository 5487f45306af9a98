import weakref

import torch

import warpup
from warpup.runtime import kept_programs
from warpup.runtime.collector import collector_paused

COUNTER = """__device__ int calls = 10;
__global__ void count(int* y) { int kept[2]; kept[*y & 1] = ++calls; *y = kept[*y & 1]; }"""


def test_a_dropped_program_is_freed_at_once_and_its_variables_keep_their_values(monkeypatch):
    monkeypatch.setattr(kept_programs, "MAX_STEPS", 1)
    first, second = (warpup.CudaKernel(COUNTER, "count") for _ in range(2))
    y = torch.zeros(1, dtype=torch.int32)
    with warpup.simulate("sm_80"):
        one, other = (warpup.compile(each[1, 1], y) for each in (first, second))
        with collector_paused():
            steps = [*map(weakref.ref, one.program.steps.values())]
            assert all(step() for step in steps)
            assert other.program is other.program
            assert not any(step() for step in steps)
        found = [kernel[1, 1](y) or y.item() for kernel in (first, second, first, first)]
    assert found == [11, 11, 12, 13]
