import json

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
        ("qwen2", {"use_sliding_window": False, "sliding_window": 4, "use_mrope": False}),
        ("mistral", {"sliding_window": 23}),
        ("llama", {"max_position_embeddings": 10**9}),
        (
            "qwen3",
            {"max_position_embeddings": 10, **rope("yarn", original_max_position_embeddings=8)},
        ),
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
        ("gemma", {}, "this model is `gemma`"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"attention_chunk_size": 8}, "attention_chunk_size"),
        ("llama", {"a_setting_of_tomorrow": False}, "a_setting_of_tomorrow"),
        ("llama", {"layer_types": ["full_attention", "chunked_attention"]}, "layer_types"),
        ("llama", rope("linear", llama_4_scaling_beta=0.1), "llama_4_scaling_beta"),
        ("gpt2", {"activation_function": "relu"}, "activation_function"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", rope("dynamic"), "rope_type.*dynamic"),
        ("llama", {"head_dim": 512}, "head_dim"),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
    ],
)
def test_what_the_engine_lacks_is_refused_by_name(variant, tmp_path, architecture, changes, named):
    variant(architecture, **changes).source.config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=named):
        warpup.Engine.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("mistral", {}), ("llama", {}), ("qwen3", {"use_sliding_window": True})],
)
def test_a_sliding_window_limits_the_length(variant, architecture, changes):
    engine = variant(architecture, sliding_window=8, **changes).engine("cpu")
    engine.submit(PROMPT[:6], max_new_tokens=2)
    with pytest.raises(ValueError, match=r"takes 8 tokens.*sliding window"):
        engine.submit(PROMPT[:6], max_new_tokens=3)


def saved(both, folder, **generation):
    both.source.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder


def test_a_checkpoints_penalty_is_obeyed_and_its_sampling_is_not(variant, tmp_path):
    both, sampling = variant("qwen2"), {"do_sample": True, "temperature": 0.7, "top_k": 20}
    engine = warpup.Engine.from_pretrained(
        saved(both, tmp_path, repetition_penalty=0.3, **sampling)
    )
    (own,) = engine.generate(PROMPT, max_new_tokens=3)
    (plain,) = engine.generate(PROMPT, max_new_tokens=3, repetition_penalty=1)
    assert [own.token_ids] == both.expected(PROMPT, 3, repetition_penalty=0.3)
    assert [plain.token_ids] == both.expected(PROMPT, 3) != [own.token_ids]


@pytest.mark.parametrize(
    "setting",
    [
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": [3]},
        {"min_new_tokens": 5},
        {"forced_eos_token_id": 2},
        {"stop_strings": ["."]},
        {"repetition_penalty": -1.0},
    ],
    ids=str,
)
def test_other_generation_settings_are_refused(variant, tmp_path, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        warpup.Engine.from_pretrained(saved(variant("llama"), tmp_path, **setting))


@pytest.mark.parametrize(
    "file",
    [
        "model.safetensors",
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ],
)
def test_a_damaged_file_is_named_in_one_line(variant, llama_tokenizer, tmp_path, file):
    llama_tokenizer.save_pretrained(saved(variant("llama"), tmp_path))
    whole = (tmp_path / file).read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    for left, fault in ((whole[: len(whole) // 2], "cut short"), (b"", "cut"), (pointer, "LFS")):
        (tmp_path / file).write_bytes(left)
        ran = CliRunner().invoke(app, ["generate", "Hi", "--model", str(tmp_path)])
        (line,) = (line for line in ran.stderr.splitlines() if line.startswith("warpup:"))
        assert (ran.exit_code, str(tmp_path / file) in line, fault in line) == (1, True, True)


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
