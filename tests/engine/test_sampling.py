import pytest
import torch

from warpup.engine.sampling import Options, likeliest_tokens, sample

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


def test_top_k_keeps_ties_as_transformers_does(place):
    logits = torch.tensor([3.0, 2, 2, 2, 0], device=place).expand(100, -1)
    options = [Options(max_new_tokens=1, temperature=1, top_k=2)] * 100
    assert set(sample(logits, options, [i / 100 for i in range(100)]).tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_row_whose_greatest_logit_is_not_finite_has_no_likeliest_token(place, dtype):
    logits = torch.zeros(5, 5000, dtype=dtype, device=place)
    logits[:, 7] = logits[:, 4000] = 1
    logits[1, 3000], logits[2, 3000], logits[3], logits[4, 0] = (
        torch.nan,
        torch.inf,
        *[-torch.inf] * 2,
    )
    assert likeliest_tokens(logits).tolist() == [7, -1, -1, -1, 7]
    drawn = sample(logits, [Options(max_new_tokens=1, temperature=1, top_k=9)] * 5, [0.5] * 5)
    assert 0 <= drawn.min() <= drawn.max() < 5000  # on a GPU, a bad index would end the process
