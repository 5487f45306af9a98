"""The FLOPs and the bytes of one PyTorch operator. docs/roofline.md states the conventions."""

from math import prod

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from warpup.measure.operator_calls import Call, tensors_in
from warpup.ops.attention.work import visible_pairs


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Operators are named here without the underscore that marks a version as in-place.
FREE = _names(
    "empty empty_like empty_strided empty_permuted new_empty new_empty_strided _unsafe_view resize "
    "set record_stream is_pinned is_same_size _has_compatible_shallow_copy_type _fused_sdp_choice"
)
FILLS = _names(  # these never read their first argument
    "copy fill zero zeros ones full arange linspace eye scalar_tensor zeros_like ones_like "
    "full_like new_zeros new_ones new_full rand randn randint randperm rand_like randn_like "
    "randint_like normal uniform bernoulli random exponential"
)
GATHERS = _names("embedding index_select gather index take masked_select")
SCATTERS = _names(
    "index_put _index_put_impl index_copy index_add scatter scatter_add scatter_reduce"
)
MOVES = _names(
    "clone _to_copy cat stack repeat repeat_interleave flip roll tril triu constant_pad_nd where "
    "masked_fill lift_fresh_copy _local_scalar_dense slice_backward select_backward slice_scatter "
    "select_scatter reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d "
    "upsample_nearest1d upsample_nearest2d pixel_shuffle im2col nonzero"
)
# FLOPs for each element of the largest argument, as the textbook formula has them.
PER_ELEMENT = {
    name: flops
    for flops, names in {
        1: "sum mean prod max min amax amin argmax argmin cumsum cumprod any all native_dropout "
        "native_dropout_backward max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d "
        "embedding_dense_backward max_pool2d_with_indices_backward avg_pool2d_backward",
        2: "dot vdot mv addmv linalg_vector_norm",
        4: "var std var_mean std_mean silu logsumexp _fused_rms_norm _softmax_backward_data "
        "_log_softmax_backward_data",
        5: "_softmax _safe_softmax _log_softmax",
        7: "native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm "
        "_native_batch_norm_legit _native_batch_norm_legit_no_training",
        8: "gelu",
        12: "native_layer_norm_backward native_group_norm_backward native_batch_norm_backward "
        "cudnn_batch_norm_backward",
    }.items()
    for name in names.split()
}
FUSED_LAYERS = _names("_native_multi_head_attention _transformer_encoder_layer_fwd")


def _stem(call: Call) -> str:
    return call.name if call.name.endswith("__") else call.name.removesuffix("_")


def is_free(call: Call) -> bool:
    """Views, allocations and questions about a tensor touch none of its elements."""
    if call.operator.namespace in ("profiler", "prim") or _stem(call) in FREE:
        return True
    if torch.Tag.inplace_view in call.operator.tags or call.operator.is_view:
        return True
    return not any(t.is_nested or t.numel() for t in call.inputs + call.outputs)


def is_dense(call: Call) -> bool:
    """Whether every tensor is an ordinary one, whose shape and strides tell its bytes."""
    return all(
        type(t) in (Tensor, torch.nn.Parameter)
        and t.layout == torch.strided
        and not (t.is_nested or t.is_quantized)
        for t in call.inputs + call.outputs
    )


def distinct_bytes(tensor: Tensor) -> int:
    """An element that is broadcast, or lies in several overlapping windows, counts once."""
    steps = list(zip(tensor.shape, tensor.stride(), strict=True))
    elements = prod(size for size, stride in steps if stride)
    span = 1 + sum((size - 1) * stride for size, stride in steps)
    return min(elements, span) * tensor.element_size() if tensor.numel() else 0


def _total(tensors: list[Tensor]) -> int:
    """A tensor that is passed twice, as in x * x, counts once."""
    views = {
        (t.untyped_storage()._cdata, t.storage_offset(), t.shape, t.stride()): t for t in tensors
    }
    return sum(map(distinct_bytes, views.values()))


def _gathered_bytes(call: Call) -> int:
    source, (result, *_) = call.args[0], call.outputs
    index = call.inputs[1]
    if call.name in ("embedding", "index_select") and not index.is_meta and index.numel():
        return int(result.nbytes // index.numel() * index.unique().numel())
    return min(distinct_bytes(source), result.nbytes)


def _scattered_elements(call: Call) -> int:
    if "indices" not in call.named:
        return int(call.named.get("source", call.named["index"]).numel())
    target, indices = call.args[0], call.named["indices"]
    if target.is_meta:
        return int(call.named["values"].numel())
    return int(torch.ops.aten.index(target, indices).numel())


def _adds(call: Call) -> bool:
    """Whether a scatter combines its values with those already there."""
    return "add" in call.name or bool(call.named.get("accumulate") or call.named.get("reduce"))


def count_bytes(call: Call) -> int:
    """Each input read once, and each output written once: the least that the operator can move."""
    stem = _stem(call)
    if stem in GATHERS:
        indices = [t for t in call.inputs[1:] if not any(t is out for out in call.outputs)]
        return _gathered_bytes(call) + _total(indices) + _total(call.outputs)
    if stem in SCATTERS and "self" in call.written:
        touched = _scattered_elements(call) * call.args[0].element_size()
        return int(_total(call.inputs[1:]) + touched * (2 if _adds(call) else 1))
    unread = {name for name in call.written if name in call.kwargs}  # out=
    if stem in FILLS and call.name != "bernoulli":  # whose first argument is its probabilities
        unread.add("self")
    read = tensors_in([value for name, value in call.named.items() if name not in unread])
    outputs = call.outputs[:1] if _is_attention(call) and "backward" not in stem else call.outputs
    return _total(read) + _total(outputs)


def causal_pairs(queries: int, keys: int, *, from_the_end: bool) -> int:
    """The scores that a causal mask keeps. Its diagonal starts at the first query and key, unless
    it ends at the last."""
    if from_the_end:
        return visible_pairs(queries, keys, causal=True, window=None)
    side = min(queries, keys)
    return side * (side + 1) // 2 + (queries - side) * keys


def _is_attention(call: Call) -> bool:
    return call.name.startswith("_scaled_dot_product") and "query" in call.named


def _attention_flops(call: Call) -> int:
    # PyTorch's own formula ignores the causal mask, refuses grouped heads, and has no CPU entry.
    q, k, v = (call.named[name] for name in ("query", "key", "value"))
    queries, keys = q.shape[-2], k.shape[-2]
    pairs = queries * keys
    if call.named.get("is_causal"):
        from_the_end = "flash" in call.name and "for_cpu" not in call.name
        pairs = causal_pairs(queries, keys, from_the_end=from_the_end)
    of_keys, of_values = (3, 2) if "backward" in call.name else (1, 1)  # how many products
    return 2 * prod(q.shape[:-2]) * pairs * (of_keys * q.shape[-1] + of_values * v.shape[-1])


def _fused_layer_flops(call: Call) -> int:
    """The matrix products in the one-operator forms of nn.MultiheadAttention and its layer."""
    x = call.args[0]
    names = ("qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2")
    weights = sum(call.named[name].numel() for name in names if name in call.named)
    return int(2 * prod(x.shape[:-1]) * weights + 4 * x.numel() * x.shape[-2])


def count_flops(call: Call) -> int | None:
    """None if there is no formula for this operator."""
    stem, packet = _stem(call), call.operator.overloadpacket
    if _is_attention(call):
        return _attention_flops(call)
    if stem in FUSED_LAYERS:
        return _fused_layer_flops(call)
    if call.operator.namespace == "aten":
        packet = getattr(torch.ops.aten, stem.replace("_addmm_activation", "addmm"), packet)
    if packet in flop_registry:
        args = [arg for arg in call.args if not isinstance(arg, torch.dtype)]  # mm's out_dtype
        keywords = {k: v for k, v in call.kwargs.items() if k not in call.written}
        return int(flop_registry[packet](*args, **keywords, out_val=call.result))
    if stem in SCATTERS:
        return _scattered_elements(call) if _adds(call) else 0
    if stem in FILLS | GATHERS | MOVES:
        return 0
    floats = any(t.is_floating_point() or t.is_complex() for t in call.inputs + call.outputs)
    if stem in PER_ELEMENT:
        return PER_ELEMENT[stem] * max(t.numel() for t in call.inputs + call.outputs) * floats
    if stem.startswith("_foreach_"):  # one operation on many tensors, as in an optimizer
        single = getattr(torch.ops.aten, stem.removeprefix("_foreach_"), None)
        return sum(t.numel() for t in call.outputs) if single and _is_pointwise(single) else None
    if _is_pointwise(packet):
        return sum(t.numel() for t in call.outputs[:1]) * floats
    return None


def _is_pointwise(packet: object) -> bool:
    overloads = (getattr(packet, name) for name in packet.overloads())  # type: ignore[attr-defined]
    return any(torch.Tag.pointwise in overload.tags for overload in overloads)
