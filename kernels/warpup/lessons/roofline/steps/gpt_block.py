"""One layer of a GPT, with random weights, and the inputs of its two phases."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MODELS = {  # the smallest GPT-2 and the largest GPT-3
    "GPT-2": {"width": 768, "heads": 12, "layers": 12},
    "GPT-3": {"width": 12_288, "heads": 96, "layers": 96},
}


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, cache: Tensor) -> Tensor:
        # x (B, new, width): a whole prompt, or one new token, for each of B sequences.
        # cache (2, B, heads, N, width / heads): keys and values, with `new` places free.
        B, new, _ = x.shape
        qkv = self.qkv(self.norm1(x)).view(B, new, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        cache[:, :, :, -new:] = qkv[1:]
        q, k, v = qkv[0], cache[0], cache[1]
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=new > 1)
        x = x + self.out(mixed.transpose(1, 2).reshape(B, new, self.width))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


def block_of(model: str, device: torch.device | str, dtype: torch.dtype) -> Block:
    with torch.device("meta"):  # so that GPT-3's weights never exist in float32
        block = Block(MODELS[model]["width"], MODELS[model]["heads"])
    block = block.to(dtype).to_empty(device=device).requires_grad_(False)
    for layer in block.children():
        layer.reset_parameters()  # type: ignore[operator]
    return block


def _inputs(block: Block, batch: int, new: int, length: int) -> tuple[Tensor, Tensor]:
    like = block.qkv.weight
    x = like.new_empty(batch, new, block.width)
    cache = like.new_empty(2, batch, block.heads, length, block.width // block.heads)
    return x.normal_(), cache.normal_()


def prefill(block: Block, batch: int, length: int) -> tuple[Tensor, Tensor]:
    """The arguments for `batch` prompts of `length` tokens."""
    return _inputs(block, batch, length, length)


def decode(block: Block, batch: int, length: int) -> tuple[Tensor, Tensor]:
    """The arguments for one more token in each of `batch` sequences, making them `length` long."""
    return _inputs(block, batch, 1, length)
