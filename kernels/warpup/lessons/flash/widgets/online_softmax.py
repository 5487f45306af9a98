"""One query's running maximum, sum and output, a tile of keys at a time."""

import numpy as np

from warpup.notebook.widgets.base import Widget

SCORES = [0.5, -1.0, 1.2, 0.1, 2.1, 0.8, -0.4, 1.6, 0.3, 1.9, -0.7, 1.0, 1.4, 3.2, 0.2, 2.4]
VALUES = [2.0, 7.0, 4.0, 9.0, 1.0, 6.0, 3.0, 5.0, 8.0, 2.0, 6.0, 4.0, 3.0, 9.0, 5.0, 7.0]
TILE_SIZES = (2, 4, 8)


def states(scores: np.ndarray, values: np.ndarray, tile: int) -> list[dict[str, float]]:
    """The state after each tile."""
    m, l, acc = -np.inf, 0.0, 0.0
    result = []
    for s, v in zip(scores.reshape(-1, tile), values.reshape(-1, tile), strict=True):
        m_new = max(m, s.max())
        alpha, p = np.exp(m - m_new), np.exp(s - m_new)
        m, l, acc = m_new, alpha * l + p.sum(), alpha * acc + p @ v
        result.append({"m": float(m), "alpha": float(alpha), "l": float(l), "acc": float(acc)})
    return result


class OnlineSoftmax(Widget):
    def __init__(self) -> None:
        scores, values = np.array(SCORES), np.array(VALUES)
        rising = scores.argsort()
        orders = {"mixed": np.arange(len(scores)), "rising": rising, "falling": rising[::-1]}
        runs = {
            name: {
                "scores": scores[order].tolist(),
                "values": values[order].tolist(),
                "states": {str(n): states(scores[order], values[order], n) for n in TILE_SIZES},
            }
            for name, order in orders.items()
        }
        exact = float(np.exp(scores) @ values / np.exp(scores).sum())
        super().__init__(
            data={"runs": runs, "tiles": list(TILE_SIZES), "exact": exact},
            settings={"step": 1, "tile": 4, "order": "mixed"},
        )
