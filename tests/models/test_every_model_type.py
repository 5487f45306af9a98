"""Every causal model type of `transformers` matches eager attention, or is refused.

The bridge is under test, so the float64 reference stands in for the kernel.
"""

import copy
from pathlib import Path

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import warpup
from warpup.models import huggingface
from warpup.ops.attention.reference import reference

# Each size, and the names that it goes by. A model gets those that its configuration has.
SIZES = {
    1: "n_group topk_group first_k_dense_replace n_shared_experts mamba_n_groups n_groups "
    "attn_layer_offset",
    2: "num_key_value_heads num_experts_per_tok moe_topk moe_k top_k_experts zero_expert_num "
    "linear_num_key_heads linear_num_value_heads attn_layer_period num_experts_per_token",
    4: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_attention_heads n_head n_heads num_heads decoder_attention_heads "
    "encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts "
    "mamba_n_heads mamba_num_heads",
    5: "sliding_window attention_window_size sliding_window_size",
    8: "rotary_dim qk_rope_head_dim qk_nope_head_dim v_head_dim mamba_d_state ssm_state_size "
    "state_size mamba_chunk_size chunk_size hidden_size_per_layer_input",
    16: "head_dim global_head_dim kv_channels kv_lora_rank q_lora_rank linear_key_head_dim "
    "linear_value_head_dim qk_head_dim",
    32: "intermediate_size ffn_dim decoder_ffn_dim encoder_ffn_dim n_inner d_inner dff "
    "ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size "
    "expert_ffn_hidden_size shared_intermediate_size intermediate_size_mlp mamba_d_head "
    "mamba_head_dim",
    64: "hidden_size n_embd d_model emb_dim embedding_size word_embed_proj_dim lru_width "
    "max_position_embeddings n_positions",
    128: "vocab_size vocab_size_per_layer_input mamba_d_ssm",
}
SETTINGS = {name: size for size, names in SIZES.items() for name in names.split()}
SETTINGS |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
SETTINGS |= {"is_decoder": True, "use_sliding_window": True, "max_window_layers": 2}
SETTINGS |= {"initializer_range": 0.2, "init_std": 0.2, "num_kv_shared_layers": 0}
PARTICULAR = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "kimi_linear": {"linear_head_dim": 16, "linear_num_heads": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 8},
    "mamba2": {"num_heads": 8},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}

# A later release may have new types, which are refused only when they run.
REQUIREMENTS = (Path(__file__).parents[2] / "requirements.txt").read_text().split()
PINNED = f"transformers=={transformers.__version__}" in REQUIREMENTS
MUST_MATCH = {"gpt2", "llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "gemma3_text"}
MUST_MATCH |= {"cwm", "phi3", "opt", "gpt_neox", "deepseek_v3"}

IDS = torch.randint(3, 128, (3, 12), generator=torch.Generator().manual_seed(0))
PADDED = torch.ones_like(IDS)
PADDED[1, :4] = PADDED[2, 9:] = 0


def shrunk(config):
    given = config.to_dict()
    small = {name: value for name, value in SETTINGS.items() if name in given}
    small = {name: value for name, value in small.items() if not isinstance(given[name], list)}
    if "kv_lora_rank" in small:  # latent attention has no groups, and works out its own head size
        small["num_key_value_heads"] = 4
        small.pop("head_dim", None)
    for name in ("layer_types", "layers_block_type"):
        if kinds := list(dict.fromkeys(given.get(name) or ())):
            small[name] = (kinds * 4)[:4]
    for name in config.sub_configs:
        if part := getattr(config, name, None):
            small[name] = shrunk(part).to_dict()
    return type(config)(**small | PARTICULAR.get(config.model_type, {}))


def build(config, attention):
    return AutoModelForCausalLM.from_config(copy.deepcopy(config), attn_implementation=attention)


def unpadded(model):
    unmasked = model.config.model_type == "moshi"  # its eager attention sees the future if not told
    return model(input_ids=IDS, attention_mask=torch.ones_like(IDS) if unmasked else None).logits


def padded(model):
    return model(input_ids=IDS, attention_mask=PADDED).logits[PADDED.bool()]


def generated(model):
    found = model.generate(
        input_ids=IDS[:2],
        attention_mask=PADDED[:2],
        max_new_tokens=3,
        do_sample=False,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.stack(found.logits)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
@torch.no_grad()
def test_it_matches_eager_attention_or_is_refused(kind, monkeypatch, record_property):
    calls = []

    def exact(q, k, v, **options):
        assert k.shape == v.shape
        calls.append(options)
        return reference(q, k, v, **options)[0].to(q.dtype)

    monkeypatch.setattr(huggingface, "flash_attention", exact)
    try:
        config = shrunk(AutoConfig.for_model(kind))
        with torch.device("meta"):
            assert build(config, "eager").num_parameters() < 2e7, "too large"
        eager = build(config, "eager").float().eval()
        expected = {run: run(eager) for run in (unpadded, padded, generated)}
    except Exception as error:
        if kind in MUST_MATCH:
            raise
        pytest.skip(f"{kind} does not run at these sizes: {error!r:.100}")

    outcome, refusals = "refused as it loads", []
    try:
        ours = build(config, warpup.register_with_transformers()).float().eval()
        ours.load_state_dict(eager.state_dict())
        for run, logits in expected.items():
            outcome = f"refused when {run.__name__}"
            torch.testing.assert_close(run(ours), logits, atol=1e-4 * logits.abs().max(), rtol=0)
        outcome = "matched" if calls else "has no attention"
    except NotImplementedError as error:
        refusals.append(str(error))
    record_property("outcome", outcome)
    assert not (PINNED and outcome.startswith("refused when")), refusals
    assert all('"warpup" does not support' in refusal for refusal in refusals)
    assert outcome == "matched" or kind not in MUST_MATCH, refusals
