"""A pack. After `pip install ./examples/pack` beside the server, clients have `ctx.ops.shrink`."""

import numpy as np

from teletensor_server.packs import op


def outliers(x: np.ndarray, *, spreads: float = 3.0) -> np.ndarray:
    """The values that lie over so many median deviations from the median."""
    deviations = np.abs(x - np.median(x))
    return x[deviations > spreads * np.median(deviations)]


@op(
    rule="(...) -> float(...)",
    is_elementwise=True,
    gradient=lambda g, y, x, by: g * (y != 0),
    seconds=lambda x, by=1.0: x.size * 2e-8,
)
def shrink(x: np.ndarray, by: float = 1.0) -> np.ndarray:
    """Moves each value towards zero, and no further."""
    return np.sign(x) * np.maximum(np.abs(x) - by, 0)
