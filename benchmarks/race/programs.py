"""Whole programs in ordinary NumPy, which run unchanged on ndarrays and on handles.

Each comes with a function that makes its inputs, of about `size` elements in the largest array.
Its results are small, and depend on all of the work.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Arrays = tuple[Any, ...]


def plate(rng: np.random.Generator, size: int) -> Arrays:
    return (rng.random((math.isqrt(size),) * 2),)


def heat(start: Any) -> Arrays:
    u = start.copy()
    for _ in range(10):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.2 * laplacian
    return u.mean(axis=0), u.diagonal()


def blobs(rng: np.random.Generator, size: int) -> Arrays:
    centres = rng.normal(size=(8, 16))
    return (centres[rng.integers(8, size=size // 16)] + rng.normal(size=(size // 16, 16)),)


def k_means(points: Any) -> Arrays:
    """Lloyd's algorithm. Its test of convergence reads a value in every iteration."""
    centres = points[:8]
    for _ in range(5):
        distances = (centres**2).sum(axis=1) - 2 * (points @ centres.T)
        labels = distances.argmin(axis=1)
        previous, centres = centres, np.stack([points[labels == k].mean(axis=0) for k in range(8)])
        if np.allclose(previous, centres):
            break
    return centres, np.bincount(labels)


def options(rng: np.random.Generator, size: int) -> Arrays:
    return rng.uniform(50, 150, size), rng.uniform(50, 150, size), rng.uniform(0.25, 5, size)


def normal_cdf(x: Any) -> Any:
    """Abramowitz and Stegun's 26.2.17."""
    k = 1 / (1 + 0.2316419 * np.abs(x))
    series = 0.31938153 + k * (
        -0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))
    )
    tail = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi) * k * series
    return np.where(x > 0, 1 - tail, tail)


def black_scholes(spot: Any, strike: Any, years: Any) -> Arrays:
    rate, volatility = 0.02, 0.3
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    put = call - spot + discounted
    return call.sum(), put.sum(), call[:100]


def labelled(rng: np.random.Generator, size: int) -> Arrays:
    labels = rng.integers(3, size=size // 32)
    noise = rng.normal(size=(len(labels), 32)) @ rng.normal(size=(32, 32))
    return rng.normal(size=(3, 32))[labels] + noise, labels


def pipeline(x: Any, labels: Any) -> Arrays:
    """Needs SCIPY_ARRAY_API=1 before SciPy is imported."""
    import sklearn
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    # On ndarrays scikit-learn keeps its default, with its compiled loss function.
    with sklearn.config_context(array_api_dispatch=not isinstance(x, np.ndarray)):
        model = make_pipeline(StandardScaler(), PCA(8, svd_solver="full"), LogisticRegression())
        probabilities = model.fit(x, labels).predict_proba(x)
    return probabilities.mean(axis=0), probabilities[:100]


class Program(NamedTuple):
    title: str
    inputs: Callable[[np.random.Generator, int], Arrays]
    run: Callable[..., Arrays]
    tolerance: float = 1e-9


PROGRAMS = {
    "heat": Program("Heat stencil", plate, heat),
    "kmeans": Program("k-means", blobs, k_means),
    "options": Program("Black-Scholes", options, black_scholes),
    "sklearn": Program("scikit-learn pipeline", labelled, pipeline, 1e-6),
}
