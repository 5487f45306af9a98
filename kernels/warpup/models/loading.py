"""Turns a GPT-2, Llama, Mistral or Qwen model of `transformers` into a `Model`."""

from typing import Any

import torch
from torch import Tensor

from warpup.models.decoder import Layer, Linear, Model, Norm, Shape
from warpup.models.settings import check_served, head_size, max_length
from warpup.ops.layers.api import cos_sin_table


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
        head_dim=head_size(config),
        vocab_size=len(inputs),
        max_length=max_length(config),
        gated=not gpt2,
        eps=config.layer_norm_epsilon if gpt2 else config.rms_norm_eps,
    )
    embedding = joined(inputs)
    head = embedding if source.lm_head.weight is inputs else joined(source.lm_head.weight)
    window = getattr(config, "sliding_window", None)
    if gpt2:
        positions = joined(body.wpe.weight)
        return Model(shape, embedding, layers, norm(body.ln_f), head, positions, window=window)
    rotary = body.rotary_emb
    cos_sin = cos_sin_table(rotary.inv_freq.to(device), shape.max_length, rotary.attention_scaling)
    return Model(shape, embedding, layers, norm(body.norm), head, cos_sin=cos_sin, window=window)
