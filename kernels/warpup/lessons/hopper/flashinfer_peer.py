"""FlashInfer's FlashAttention-3, as a peer where it is installed and the card is a Hopper."""

from importlib.util import find_spec

import torch
from torch import Tensor

from warpup.measure.card import rehearsing
from warpup.measure.contenders import FA3, Attention
from warpup.measure.workload import Workload
from warpup.ops.attention.api import flash_attention


def flashinfer_peer(workload: Workload) -> dict[str, Attention]:
    """It gets the workload's values in its own layout, and plans before it is timed."""
    if rehearsing() or not find_spec("flashinfer") or torch.cuda.get_device_capability() != (9, 0):
        return {}
    import flashinfer

    inputs = workload.inputs()
    q, k, v = (x.transpose(1, 2).flatten(0, 1).contiguous() for x in inputs)  # (B N, H, D)
    workspace = q.new_empty(2**27, dtype=torch.uint8)
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, "NHD", backend="fa3")
    starts = torch.arange(workload.batch + 1, dtype=torch.int32, device=q.device) * workload.length
    heads = (workload.heads, workload.heads, workload.head_size)
    wrapper.plan(starts, starts, *heads, causal=workload.causal, q_data_type=q.dtype)

    def attend(*unused: Tensor, causal: bool) -> Tensor:
        o: Tensor = wrapper.run(q, k, v)
        return o.unflatten(0, (workload.batch, -1)).transpose(1, 2)

    ours = flash_attention(*inputs, causal=workload.causal)
    torch.testing.assert_close(attend(causal=workload.causal), ours, atol=0.05, rtol=0.05)
    return {FA3: attend}
