import pytest
import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    GPT2Config,
    LlamaConfig,
    MistralConfig,
    StaticCache,
)

import warpup
from warpup.models import huggingface
from warpup.models.pretrained import load_model

SMALL = {"vocab_size": 50, "num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4}
SMALL |= {"bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.2}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 32, **SMALL}


def small(config, device="cpu"):
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return model.to(device).eval().requires_grad_(False)


def both(model, run):
    eager = run()
    model.set_attn_implementation(warpup.register_with_transformers())
    return eager, run()


def test_a_padded_batch_trains_as_with_eager_attention():
    model = small(LlamaConfig(**GROUPED)).requires_grad_(True)
    ids = torch.randint(50, (2, 9))
    mask = (torch.arange(9) < torch.tensor([[9], [6]])).long()

    def gradients():
        loss = model(ids, attention_mask=mask, labels=ids.where(mask == 1, -100)).loss
        return torch.autograd.grad(loss, list(model.parameters()))

    torch.testing.assert_close(*both(model, gradients))


@pytest.mark.model
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_real_text_gives_the_greedy_tokens_of_eager_attention(where, monkeypatch):
    model, tokenizer = load_model(where)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    texts = ["A graphics card is fast because it does many things at", "The capital of France"]
    batch = tokenizer(texts, return_tensors="pt", padding=True).to(where)
    calls = []

    def counted(*args, **options):
        calls.append(args[0].shape)
        return warpup.flash_attention(*args, **options)

    monkeypatch.setattr(huggingface, "flash_attention", counted)
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "pad_token_id": tokenizer.eos_token_id}
    eager, ours = both(model, lambda: model.generate(**batch, do_sample=False, **options))
    assert ours.tolist() == eager.tolist()
    assert len(calls) == len(texts) * 6 * model.config.num_hidden_layers


@pytest.mark.parametrize(
    "config", [GPT2Config(**SMALL), LlamaConfig(**GROUPED)], ids=["gpt2", "llama"]
)
def test_padding_anywhere_and_a_chunk_after_a_cache(device, config):
    model = small(config, device)
    ids = torch.randint(50, (4, 9), device=device)
    mask = torch.ones_like(ids)
    mask[1, :6] = mask[2, 4:] = mask[3, 2:4] = 0

    def run():
        first = model(ids[:, :5], attention_mask=mask[:, :5], use_cache=True)
        second = model(ids[:, 5:], attention_mask=mask, past_key_values=first.past_key_values)
        return torch.cat([first.logits, second.logits], dim=1)[mask.bool()]

    torch.testing.assert_close(*both(model, run), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["mistral", "gemma3_text"])
def test_a_sliding_window_in_generation_with_padding(device, kind):
    layers = {"layer_types": ["sliding_attention", "full_attention"]} if "gemma" in kind else {}
    config = AutoConfig.for_model(kind, sliding_window=4, head_dim=16, **layers, **GROUPED)
    model, ids = small(config, device), torch.randint(1, 50, (2, 9), device=device)
    mask = torch.ones_like(ids)
    mask[1, :2] = 0
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    found = both(model, lambda: model.generate(ids, attention_mask=mask, **options).logits)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_generation_after_padding_on_the_right():
    model, ids = small(LlamaConfig(**GROUPED)), torch.randint(1, 50, (2, 6))
    mask = (torch.arange(6) < torch.tensor([[6], [4]])).long()
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    found = both(model, lambda: model.generate(ids, attention_mask=mask, **options).logits)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["bloom", "xglm", "mpt", "gpt_neo"])
def test_a_model_with_attention_of_its_own_is_refused_as_it_loads(kind):
    name = warpup.register_with_transformers()
    with (
        pytest.raises(NotImplementedError, match=f"itself, as in this `{kind}`"),
        torch.device("meta"),
    ):
        AutoModelForCausalLM.from_config(AutoConfig.for_model(kind), attn_implementation=name)


def test_one_that_is_switched_afterwards_gives_no_number():
    model = small(AutoConfig.for_model("bloom", **SMALL))
    model.config._attn_implementation = warpup.register_with_transformers()
    with pytest.raises(NotImplementedError, match="its attention mask itself"):
        model(torch.randint(50, (1, 6)))


def test_what_the_kernel_would_get_wrong_is_refused():
    ids = torch.randint(50, (1, 6))
    model, windowed = small(GPT2Config(**SMALL)), small(MistralConfig(sliding_window=2, **GROUPED))
    for each in (model, windowed):
        each.set_attn_implementation(warpup.register_with_transformers())
    with pytest.raises(NotImplementedError, match="padding in the middle"):
        windowed(ids, attention_mask=torch.tensor([[1, 1, 0, 1, 1, 1]]))
    with pytest.raises(NotImplementedError, match="packed sequences"):
        windowed(ids, position_ids=torch.tensor([[0, 1, 2, 0, 1, 2]]), use_cache=False)
    with pytest.raises(NotImplementedError, match="ready-made"):
        model(ids, attention_mask=torch.zeros(1, 1, 6, 6))
    with pytest.raises(NotImplementedError, match="static cache"):
        model(ids, past_key_values=StaticCache(model.config, max_cache_len=16))
    with pytest.raises(NotImplementedError, match="dropout"):
        model.train()(ids)


def test_a_missing_model_says_what_to_set(monkeypatch, tmp_path):
    monkeypatch.setenv("WARPUP_MODEL", str(tmp_path))
    with pytest.raises(RuntimeError, match="set WARPUP_MODEL to its path"):
        load_model()
