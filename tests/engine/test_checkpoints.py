import pytest
import torch
from typer.testing import CliRunner

import warpup
from warpup.cli import app
from warpup.models.pretrained import load_model, model_name

PROMPT = list(range(3, 23))
LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **more}}


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("gpt2", {"n_inner": 50, "tie_word_embeddings": False, "n_head": 4}),
        ("llama", {"attention_bias": True, "mlp_bias": True, **rope("llama3", **LLAMA3)}),
        ("qwen3", rope("yarn", original_max_position_embeddings=16)),
    ],
)
def test_a_folder_with_no_tokenizer(variant, tmp_path, architecture, changes):
    both = variant(architecture, **changes)
    both.source.save_pretrained(tmp_path)
    engine = warpup.Engine.from_pretrained(tmp_path)
    (result,) = engine.generate([PROMPT], max_new_tokens=3)
    assert ([result.token_ids], result.text) == (both.expected(PROMPT, 3), "")
    with pytest.raises(ValueError, match="no tokenizer"):
        engine.generate(["text"], max_new_tokens=1)


@pytest.mark.parametrize(
    ("architecture", "changes", "named"),
    [
        ("mistral", {}, "this model is `mistral`"),
        ("gpt2", {"activation_function": "relu"}, "activation_function"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", rope("dynamic"), "rope_type.*dynamic"),
        ("llama", {"head_dim": 512}, "head_dim"),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 4}, "use_sliding_window"),
    ],
)
def test_what_the_engine_lacks_is_refused_by_name(variant, tmp_path, architecture, changes, named):
    variant(architecture, **changes).source.config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=named):
        warpup.Engine.from_pretrained(tmp_path)


def test_missing_weights_are_refused(variant, tmp_path):
    variant("llama").source.model.save_pretrained(tmp_path)  # without its output layer
    with pytest.raises(ValueError, match="lacks 1 weights, such as lm_head"):
        warpup.Engine.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"block_size": 0},
        {"block_size": 257},
        {"num_blocks": 0},
        {"num_blocks": 10**12},
        {"token_budget": 0.5},
        {"swap_blocks": -1},
        {"dtype": torch.float64},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_before_anything_is_loaded(tmp_path, settings):
    with pytest.raises(ValueError, match=f"^{next(iter(settings))} must be"):
        warpup.Engine.from_pretrained(tmp_path, **settings)


@pytest.mark.model
def test_real_text_equals_transformers_streamed_and_from_the_command():
    prompts = ["The capital of France is", "日本語の"]
    model, tokenizer = load_model()
    engine = warpup.Engine.from_pretrained(model_name(), dtype=torch.float32)
    results = engine.generate(prompts, max_new_tokens=4)
    for prompt, result in zip(prompts, results, strict=True):
        inputs = tokenizer(prompt, return_tensors="pt")
        expected = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0]
        assert result.token_ids == expected[inputs.input_ids.shape[1] :].tolist()
        assert prompt + result.text == tokenizer.decode(expected, skip_special_tokens=True)
    assert "".join(engine.stream(prompts[1], max_new_tokens=4)) == results[1].text

    pieces = engine.stream(prompts[0], max_new_tokens=100)
    assert results[0].text.startswith(next(pieces))
    pieces.close()
    assert not engine.busy

    del engine, pieces
    ran = CliRunner().invoke(app, ["generate", prompts[0], "--max-new-tokens", "4"])
    assert (ran.exit_code, ran.stdout) == (0, f"{prompts[0]}{results[0].text}\n")


def test_the_command_names_a_model_that_it_cannot_load(tmp_path):
    ran = CliRunner().invoke(app, ["generate", "Hello", "--model", str(tmp_path)])
    assert ran.exit_code == 1
    assert f"Could not load the model `{tmp_path}`" in ran.stderr
