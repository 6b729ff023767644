"""Checks a matrix that has a point in each row."""

import numpy as np

from teletensor_protocol.dtypes import Array, DType


def check_points(name: str, x: Array, width: int | None = None) -> None:
    if x.dtype.kind not in "biuf":
        raise TypeError(f"{name} has to hold real numbers, not {x.dtype}")
    if x.ndim != 2 or not x.shape[1] or width not in (None, x.shape[1]):
        columns = f" and {width} columns" if width else ""
        raise ValueError(f"{name} needs a row for each point{columns}, and has shape {x.shape}")
    if x.size and not (np.isfinite(x.min()) and np.isfinite(x.max())):
        raise ValueError(f"{name} holds NaN or an infinity")


def result_dtype(*arrays: Array) -> DType:
    return np.dtype(np.float32 if all(x.dtype.char in "ef" for x in arrays) else np.float64)
