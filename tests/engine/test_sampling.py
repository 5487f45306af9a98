import pytest
import torch

from warpup.engine.sampling import Options, sample

P = torch.tensor([0.1, 0.4, 0.0, 0.3, 0.2])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, P),
        ({"temperature": 0.5}, P**2),
        ({"temperature": 1e-50}, P == 0.4),
        ({"top_k": 2}, P * (P > 0.25)),
        ({"top_k": 10**30}, P),
        ({"top_p": 0.75}, P * (P > 0.15)),
        ({"top_p": 1e-50}, P == 0.4),
        ({"top_k": 3, "top_p": 0.75}, P * (P > 0.25)),
    ],
)
def test_evenly_spaced_draws_give_the_distribution(place, options, weights):
    uniforms = [*((i + 0.5) / 1000 for i in range(1000)), 0.0, 1 - 1e-12]
    chosen = Options(**{"max_new_tokens": 1, "temperature": 1.0} | options)
    logits = P.log().expand(len(uniforms), -1).to(place)
    counts = sample(logits, [chosen] * len(uniforms), uniforms).cpu().bincount(minlength=5)
    assert not counts[weights == 0].any()
    torch.testing.assert_close(counts / counts.sum(), weights / weights.sum(), atol=0.003, rtol=0)
