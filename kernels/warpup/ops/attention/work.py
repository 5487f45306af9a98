"""The FLOPs and bytes that attention needs, for `warpup.roofline`."""

from torch import Tensor


def visible_pairs(queries: int, keys: int, *, causal: bool, window: int | None) -> int:
    """How many scores of one head the mask keeps."""
    if not causal:
        return queries * keys

    def first(count: int) -> int:  # seen by the queries that go with the first `count` keys
        reach = min(count, window or count)
        return reach * (reach + 1) // 2 + (count - reach) * reach

    return first(keys) - first(max(keys - queries, 0))


def attention_work(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, window: int | None = None, **_: object
) -> tuple[int, int]:
    """The FLOPs of the two products, and the bytes of the inputs and the output."""
    (B, H, M, D), N = q.shape, k.shape[2]
    unseen = max(N - M - window + 1, 0) if window else 0  # keys older than every query's window
    moved = 2 * (q.nbytes + k.nbytes // max(N, 1) * (N - unseen))
    return 4 * B * H * D * visible_pairs(M, N, causal=causal, window=window), moved
