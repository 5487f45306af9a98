"""Turns a GPT-2, Llama or Qwen3 checkpoint into a `Model`. `transformers` reads the files."""

from typing import Any

import torch
from torch import Tensor

from warpup.models.decoder import Layer, Linear, Model, Norm, Shape
from warpup.ops.attention.limits import MAX_HEAD_SIZE
from warpup.ops.layers.api import MAX_WIDTH, cos_sin_table

# For each architecture, the settings that change its arithmetic, and the values that are served.
_ROTARY: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "rope_type": ("default", "linear", "llama3", "yarn"),  # the others change with the length
    "partial_rotary_factor": (1.0,),
}
SERVED: dict[str, dict[str, tuple[object, ...]]] = {
    "gpt2": {
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    },
    "llama": _ROTARY,
    "qwen3": _ROTARY | {"use_sliding_window": (False,)},
}


def check_served(config: Any) -> None:
    if config.model_type not in SERVED:
        raise ValueError(
            f"The engine runs the architectures {', '.join(SERVED)}; "
            f"this model is `{config.model_type}`."
        )
    if getattr(config, "quantization_config", None):
        raise ValueError("The engine runs no quantized model, and this has `quantization_config`.")
    settings = config.to_dict() | (getattr(config, "rope_parameters", None) or {})
    for name, values in SERVED[config.model_type].items():
        if settings.get(name) not in (None, *values):
            served = " or ".join(map(repr, values))
            raise ValueError(f"The engine needs {name} = {served}; got {settings[name]!r}.")
    sizes = {"hidden_size": (config.hidden_size, MAX_WIDTH)}
    sizes["head_dim"] = (_head_size(config), MAX_HEAD_SIZE)
    for name, (size, limit) in sizes.items():
        if size > limit:
            raise ValueError(f"The engine takes a {name} of up to {limit:,}; got {size:,}.")


def load(name: str, dtype: torch.dtype | str) -> tuple[Any, Any]:
    """`transformers`' model, and its tokenizer, or None for a folder without one."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"Could not load the model `{name}`. Give a name on the Hugging Face Hub, or with no "
            f"network a folder made by `hf download NAME --local-dir FOLDER`.\n"
            f"transformers said: {str(error).partition(chr(10))[0]}"
        ) from None
    check_served(config)
    source, report = AutoModelForCausalLM.from_pretrained(
        name, dtype=dtype, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"`{name}` lacks {len(missing)} weights, such as {missing[0]}.")
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError):
        return source, None
    # Without its files, some tokenizers still load, knowing nothing but their special tokens.
    return source, tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None


def convert(source: Any, dtype: torch.dtype, device: torch.device) -> Model:
    """From a model of `transformers`, which is left as it is."""
    config = source.config
    check_served(config)
    gpt2 = config.model_type == "gpt2"

    def joined(*tensors: Tensor) -> Tensor:  # always a copy: a mapped file may be misaligned
        return torch.cat([tensor.detach().to(device, dtype) for tensor in tensors]).contiguous()

    def linear(*parts: Any) -> Linear:  # GPT-2 stores its matrices transposed
        weight = joined(*(part.weight.T if gpt2 else part.weight for part in parts))
        return Linear(weight, None if parts[0].bias is None else joined(*(p.bias for p in parts)))

    def norm(part: Any) -> Norm:
        return Norm(joined(part.weight), joined(part.bias) if gpt2 else None)

    def gpt2_layer(block: Any) -> Layer:
        attention = (norm(block.ln_1), linear(block.attn.c_attn), linear(block.attn.c_proj))
        return Layer(*attention, norm(block.ln_2), linear(block.mlp.c_fc), linear(block.mlp.c_proj))

    def rotary_layer(block: Any) -> Layer:
        a, mlp, qwen3 = block.self_attn, block.mlp, config.model_type == "qwen3"
        return Layer(
            norm(block.input_layernorm),
            linear(a.q_proj, a.k_proj, a.v_proj),
            linear(a.o_proj),
            norm(block.post_attention_layernorm),
            linear(mlp.gate_proj, mlp.up_proj),
            linear(mlp.down_proj),
            qk_norm=joined(a.q_norm.weight, a.k_norm.weight).view(2, -1) if qwen3 else None,
        )

    body, inputs = source.base_model, source.get_input_embeddings().weight
    layers = [*map(gpt2_layer, body.h)] if gpt2 else [*map(rotary_layer, body.layers)]
    shape = Shape(
        num_layers=len(layers),
        hidden_size=config.hidden_size,
        intermediate_size=layers[0].down.weight.shape[1],
        num_heads=config.num_attention_heads,
        num_kv_heads=config.num_attention_heads if gpt2 else config.num_key_value_heads,
        head_dim=_head_size(config),
        vocab_size=len(inputs),
        max_length=config.max_position_embeddings,
        gated=not gpt2,
        eps=config.layer_norm_epsilon if gpt2 else config.rms_norm_eps,
    )
    embedding = joined(inputs)
    head = embedding if source.lm_head.weight is inputs else joined(source.lm_head.weight)
    if gpt2:
        return Model(shape, embedding, layers, norm(body.ln_f), head, joined(body.wpe.weight))
    rotary = body.rotary_emb
    cos_sin = cos_sin_table(rotary.inv_freq.to(device), shape.max_length, rotary.attention_scaling)
    return Model(shape, embedding, layers, norm(body.norm), head, cos_sin=cos_sin)


def stop_tokens(source: Any) -> frozenset[int]:
    tokens = source.generation_config.eos_token_id
    return frozenset([tokens] if isinstance(tokens, int) else tokens or ())


def _head_size(config: Any) -> int:
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(size)
