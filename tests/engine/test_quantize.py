"""`quantize=` and `kv_dtype=`: a plain checkpoint, made smaller as it loads."""

import weakref

import pytest
import torch
from typer.testing import CliRunner

import warpup
from warpup.cli import app
from warpup.models.loading import convert
from warpup.models.parts import Parts
from warpup.models.quantize import MARGIN, quantize, quantize_cache
from warpup.models.random_models import SHAPES, random_model
from warpup.models.step import Step
from warpup.ops.linear import reference

E4M3, CPU = torch.float8_e4m3fn, torch.device("cpu")
PROMPT = list(range(3, 19))
YARN = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 4.0,
    "attention_factor": 1.5,
    "original_max_position_embeddings": 16,
}


def run(model, tokens):
    """Every position's logits, and the cache."""
    places = torch.arange(len(tokens), dtype=torch.int32)
    end, table = places[-1:] + 1, places[None, :1]
    cache, logits = model.new_cache(1, len(tokens)), torch.empty(len(tokens), 97)
    step = Step(torch.tensor(tokens), places, places, table, end, end, places)
    model.forward(step, cache, logits)
    return logits, cache


@pytest.mark.parametrize("format", ["int4", "fp8"])
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "mistral", "qwen2", "qwen3"])
def test_loading_rounds_as_the_transform_does(variant, tmp_path, monkeypatch, architecture, format):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")  # so both models are on the CPU
    source = variant(architecture, initializer_range=0.05).source
    source.save_pretrained(tmp_path)
    loaded = warpup.Engine.from_pretrained(tmp_path, kernels="torch", quantize=format).model
    model = convert(source, torch.float32, CPU, "torch")
    exact, size = run(model, PROMPT)[0], model.weight_bytes
    logits = run(quantize(model, format), PROMPT)[0]
    assert logits.equal(run(loaded, PROMPT)[0])
    assert 0.001 < (logits - exact).norm() / exact.norm() < 0.25
    assert loaded.weight_bytes < size / 2
    assert isinstance(loaded.head.weight, torch.Tensor)


def test_int4_is_transformers_with_rounded_weights_even_with_a_short_group(variant, tmp_path):
    both = variant("qwen2")  # whose MLP is 40 wide
    both.source.save_pretrained(tmp_path)
    plain = both.expected(PROMPT, 6)
    for module in both.source.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.copy_(warpup.quantize(module.weight, "int4", 16).dequantize())
    settings = {"kernels": "torch", "quantize": "int4", "group_size": 16}
    (result,) = warpup.Engine.from_pretrained(tmp_path, **settings).generate(
        PROMPT, max_new_tokens=6
    )
    assert [result.token_ids] == both.expected(PROMPT, 6) != plain


@pytest.mark.parametrize(("format", "bits"), [("int4", 4.25), ("fp8", 8)])
def test_a_model_with_no_values_has_the_right_sizes(format, bits):
    model = random_model(SHAPES["7B"], torch.bfloat16, "meta")
    head, matrices, cached = model.head.nbytes, model.weight_bytes, model.kv_bytes_per_token
    quantize_cache(quantize(model, format))
    assert (model.weight_bytes - head) / (matrices - head) == pytest.approx(bits / 16, rel=1e-3)
    assert model.kv_bytes_per_token == cached // 2
    with pytest.raises(ValueError, match="Only plain layers"):
        quantize(model, format)


@pytest.mark.parametrize("format", [None, "int4", "fp8"])
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("gpt2", {}), ("qwen2", {"rope_parameters": YARN}), ("qwen3", {"rope_parameters": YARN})],
)
def test_the_worst_inputs_come_near_the_caches_limit_and_stay_in_it(
    variant, architecture, changes, format
):
    """Each token's embedding points along one row of the first layer's keys or values."""
    model = convert(variant(architecture, **changes).source, torch.float32, CPU, "torch")
    first = model.layers[0]
    rows = first.attention.qkv.weight[-64:] * first.attention_norm.weight
    if format:
        quantize(model, format)
    largest = torch.zeros(2)
    for sign in (1e3, -1e3):
        model.embedding[:64] = sign * rows
        largest = largest.maximum(run(model, [*range(64)])[1][0].flatten(1).abs().amax(1))
    limits = 448 * torch.tensor(quantize_cache(model).layers[0].attention.cache_scales)
    keys, values = largest / limits
    assert 0.4 < keys < 1
    assert 0.8 < values < 1


def test_huge_key_biases_fit_at_every_angle_and_lose_no_more_than_with_calibration(variant):
    source = variant("qwen2", initializer_range=0.05, rope_parameters=YARN).source
    for layer in source.model.layers:
        layer.self_attn.k_proj.bias[[0, 8]] = 300  # a pair, which RoPE turns
    model, tokens = convert(source, torch.float32, CPU, "torch"), [*range(64)]
    exact = run(model, tokens)[1][0]
    largest = exact.flatten(1).abs().amax(1)
    assert largest[0] > 630

    def error(scales):
        model.layers[0].attention.cache_scales = scales
        stored = run(model, tokens)[1][0]
        assert stored.dtype == E4M3
        found = stored.float() * torch.tensor(scales).view(2, 1, 1, 1, 1)
        return ((found - exact) / exact).abs().mean()

    scales = quantize_cache(model).layers[0].attention.cache_scales
    assert 448 * scales[0] == pytest.approx(MARGIN * float(largest[0]), rel=0.02)
    assert error(scales) < 1.1 * error((*(largest / 448).tolist(),))


def test_the_kernels_and_their_references_agree_on_a_small_model(place, variant, tmp_path):
    variant("qwen3", initializer_range=0.05).source.save_pretrained(tmp_path)
    settings = {"quantize": "int4", "kv_dtype": E4M3, "num_blocks": 4, "warm_up": False}
    results = []
    for kernels in ("warpup", "torch"):
        engine = warpup.Engine.from_pretrained(tmp_path, kernels=kernels, **settings)
        assert engine.runner.cache.dtype == E4M3
        results += engine.generate(PROMPT[:5], max_new_tokens=2)
    assert results[0].token_ids == results[1].token_ids


@pytest.mark.parametrize(
    "settings",
    [
        {"quantize": "int8"},
        {"quantize": True},
        {"kv_dtype": torch.float8_e5m2},
        {"kv_dtype": "fp8"},
        {"group_size": 64},
        {"group_size": 64, "quantize": "fp8"},
        {"group_size": 24, "quantize": "int4"},
        {"group_size": 0, "quantize": "int4"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_before_anything_is_loaded(tmp_path, settings):
    with pytest.raises(ValueError, match=f"^{next(iter(settings))} must be"):
        warpup.Engine.from_pretrained(tmp_path, **settings)


@pytest.mark.parametrize("command", [["generate", "Hi"], ["chat", "Hi"], ["serve", "--port", "0"]])
def test_each_command_passes_the_settings_on(monkeypatch, command):
    given = {}

    def from_pretrained(name, **settings):
        given.update(settings)
        raise ValueError("That will do.")

    monkeypatch.setattr(warpup.Engine, "from_pretrained", from_pretrained)
    flags = ["--quantize", "int4", "--group-size", "32", "--kv-dtype", "fp8"]
    assert "That will do." in CliRunner().invoke(app, command + flags).stderr
    assert (given["quantize"], given["group_size"], given["kv_dtype"]) == ("int4", 32, E4M3)


def test_loading_holds_one_plain_matrix_at_a_time(variant, tmp_path, monkeypatch):
    variant("qwen3", num_hidden_layers=4).source.save_pretrained(tmp_path)
    joined, matrices, alive = Parts.joined, [], []

    def watched(*args, **options):
        weight = joined(*args, **options)
        if weight.ndim == 2:
            matrices.append(weakref.ref(weight))
        alive.append(sum(matrix() is not None for matrix in matrices))
        return weight

    monkeypatch.setattr(Parts, "joined", watched)
    warpup.Engine.from_pretrained(tmp_path, kernels="torch", quantize="int4", num_blocks=1)
    assert (len(matrices), max(alive)) == (17, 2)  # the other is the embedding


def test_the_reference_keeps_only_so_many_unpacked_matrices(monkeypatch):
    monkeypatch.setattr(reference, "_unpacked", weakref.WeakKeyDictionary())
    monkeypatch.setattr(reference, "UNPACKED_BYTES", 2 * 16 * 64 * 4)
    weights = [warpup.quantize(torch.randn(16, 64), "int4") for _ in range(3)]
    for dtype in (torch.float32, torch.float32, torch.float64):
        x = torch.randn(2, 64, dtype=dtype)
        assert all(reference.linear(x, w).equal(x @ w.dequantize(dtype).T) for w in weights)
        assert [*reference._unpacked] == weights[:2]
    weights.clear()
    assert not reference._unpacked


def test_an_fp8_cache_survives_forks_and_swapping(pair):
    model = quantize_cache(convert(pair().source, torch.float32, CPU, "torch"))
    prompts, options = (
        [PROMPT[:6], PROMPT[6:13]],
        {"max_new_tokens": 12, "temperature": 1, "seed": 0},
    )
    roomy = warpup.Engine(model, num_blocks=64, block_size=4)
    tight = warpup.Engine(model, num_blocks=10, block_size=4, swap_blocks=16)
    tight.runner.host_cache.view(torch.uint8).zero_()
    a, b = ([r.token_ids for r in one.generate(prompts, n=2, **options)] for one in (roomy, tight))
    assert a == b
    assert tight.runner.host_cache.view(torch.uint8).any()
