"""The ops of `scipy.spatial.distance`."""

import numpy as np
from scipy.spatial import distance

from teletensor_server.bundled.scipy.table import Arguments, served


def _pairs(given: Arguments) -> float:
    """At worst, as for "mahalanobis", each pair meets a whole matrix."""
    (m, width), (n, _) = (np.shape(given[name if name in given else "X"]) for name in ("XA", "XB"))
    work = width**2 if given["metric"].lower().startswith("mah") else 0
    return float(m * n * (20 + 20 * width + work) + width * work) / 1e9


OPS = {
    **served(distance, "cdist pdist", _pairs),
    **served(distance, "squareform", lambda given: np.size(given["X"]) * 2e-8),
}
