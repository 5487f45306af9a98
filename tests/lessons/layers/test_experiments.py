"""The layer kernels' figures and timing cells."""

import pytest
import torch

from warpup.lessons.catalogue import figure
from warpup.lessons.layers.cells import TEMPLATES, instances, timings
from warpup.measure import recordings
from warpup.measure.rates import gigabytes_per_second
from warpup.measure.recordings import median_ms
from warpup.ops.layers import api as layers
from warpup.runtime.cuda_kernel import CudaKernel, kernel_file

PAGE = "chapters/serving/layers"


def test_the_recording_bears_out_the_chapter(says):
    def rows(case, name):
        return recordings.load("layers").by_name(case=case, kernel=name)

    def winners(case):
        times = {name: map(median_ms, rows(case, name).values()) for name in TEMPLATES}
        return {name for name, (ours, theirs) in times.items() if ours < theirs}

    def rate(name):
        return gigabytes_per_second(rows("prefill", name)["ours"])

    says(
        PAGE,
        "Where fusion removes two trips or more, we win. Where it removes one or none, **we lose**",
    )
    assert winners("prefill") == {"swiglu", "rope"}
    assert winners("decode") == set(TEMPLATES) - {"gelu"}
    says(PAGE, "it is bytes in flight that count")
    assert sorted(TEMPLATES, key=rate) == ["rope", "layer_norm", "rms_norm", "gelu", "swiglu"]


def test_a_template_is_timed_with_the_readers_source_in_the_benchmarks_type():
    edited = CudaKernel(
        kernel_file("ops/layers/gelu.cu").source.replace("0.5f * u", "u"), "gelu<float>"
    )
    forward = kernel_file("lessons/layers/steps/layer_norm_forward.cu")
    found = instances([edited, forward], torch.float16)
    assert found["layer_norm_forward"] is forward
    assert layers.gelu(torch.tensor([8.0]).half(), found["gelu"]).item() == 16


def test_without_a_gpu_the_cell_shows_the_recording(monkeypatch):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    text = timings(kernel_file("ops/layers/rope.cu", "rope<float>"), case="decode").text
    assert f"rope | {figure('layers.decode.rope.ours.us')} | " in text
    assert "16 tokens, bfloat16." in text
    assert "timing an edit needs a GPU" in text


@pytest.mark.parametrize(
    ("names", "case", "says"),
    [
        ([], "decode", "no kernel"),
        (["relu<float>"], "decode", "got relu"),
        (["layer_norm_forward"], "decode", "pass both"),
        (["gelu<float>"], "train", "case must be"),
    ],
)
def test_the_cell_refuses_what_it_cannot_time(names, case, says):
    with pytest.raises(ValueError, match=says):
        timings(*(CudaKernel("", name) for name in names), case=case)
