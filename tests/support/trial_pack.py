"""A pack with an op for each thing that one can do, right or wrong. Only a server imports it."""

import os
import signal
import sys
import time
from os.path import join  # noqa: F401 (what a pack imports is no op)
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from teletensor_server.packs import op

short = op(seconds=lambda *_, **__: 0)
_TABLE = np.arange(3.0)
_calls = []


class Split(NamedTuple):
    low: np.ndarray
    count: int


def split(x: NDArray[np.float64], at: float = 0) -> Split:
    return Split(x[x < at], int((x < at).sum()))


def both(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x, x


@short
def options(
    *,
    size: tuple[int, int] = (1, 1),
    mode: Literal["a", "b"] = "a",
    scale: float | None = None,
    weights: ArrayLike = 1,
    dtype: np.dtype = "f8",
    flag: bool = False,
) -> np.ndarray:
    assert type(size) is tuple and type(scale) in (float, type(None))
    return (np.full(size, scale or 1) * weights * (-1 if mode == "b" else 1) + flag).astype(dtype)


def total(*arrays: np.ndarray) -> np.ndarray:
    return sum(arrays)


def _project_gradient(g, y, x, w, k):
    return g @ w[:, :k].T, np.pad(x.T @ g, [(0, 0), (0, w.shape[1] - k)])


@op(rule="(..., n), (n, m) -> same(..., k)", gradient=_project_gradient)
def project(x: np.ndarray, w: np.ndarray, k: int = 2) -> np.ndarray:
    return x @ w[:, :k]


@op(rule="(n) -> same(n)")
def lying(x: np.ndarray, how: str) -> np.ndarray:
    return {"shape": x[1:], "dtype": x * 0.5, "count": (x, x), "text": "no"}[how]


@short
def table() -> np.ndarray:
    return _TABLE


@short
def first_rows(x: np.ndarray) -> np.ndarray:
    return x[:1]


@short
def overwrite(x: np.ndarray) -> np.ndarray:
    x[...] = 0
    return x


@op(keeps_state=True)
def count_calls() -> int:
    _calls.append(None)
    return len(_calls)


def read_numbers(path: Path | str) -> np.ndarray:
    return np.loadtxt(path)


def fail(how: str) -> np.ndarray:
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "exit":
        sys.exit(3)
    if how == "import":
        from numpy import absent  # noqa: F401
    raise {"value": ValueError, "key": KeyError}[how]("as asked")


def sleep(seconds: float) -> int:
    time.sleep(seconds)
    return 0


def hoard(mebibytes: int) -> int:
    held = [np.ones(1 << 17) for _ in range(mebibytes)]
    time.sleep(0.1)
    return len(held)


def zeros(size: int) -> np.ndarray:
    return np.zeros(size)
