"""Refuses to store an array whose labels, mask or units would be left behind."""

from typing import Any

import numpy as np

from teletensor_protocol.errors import InvalidTypeError

_NUMBERS = (bool, int, float, complex)


def refuse_labelled(x: Any) -> None:
    """Raises a TypeError that says what to write instead. Lists and tuples are searched."""
    if isinstance(x, list | tuple):
        for item in x:
            if type(item) not in _NUMBERS:
                refuse_labelled(item)
    elif found := _extras(x):
        extras, remedy = found
        raise InvalidTypeError(
            f"only numbers are stored, so this {type(x).__name__} would lose its {extras}: {remedy}"
        )


def _extras(x: Any) -> tuple[str, str] | None:
    """What it has besides numbers, and the way round. Its class tells, so nothing is imported."""
    kind = type(x)
    if hasattr(kind, "data_vars"):
        return "coordinates and attributes", (
            "pass it by itself, which keeps them, or pass each variable's `.data`"
        )
    if hasattr(kind, "dims") and hasattr(kind, "attrs"):
        return "dimensions, coordinates and attributes", (
            "pass x.data, and each coordinate's `.data` under a name of its own"
        )
    if hasattr(kind, "iloc"):
        if all(map(_only_counts, x.axes)):
            return None
        if x.ndim == 1:
            return "index", "pass x.to_numpy(), and x.index under a name of its own"
        return "column names and index", (
            "pass x.to_numpy(), or each column under its name, as in dict(x.reset_index())"
        )
    if hasattr(kind, "columns"):
        return "column names", "pass each column under its name"
    if hasattr(kind, "filled") and hasattr(kind, "mask"):
        return "mask", "pass x.filled(value), and x.mask under a name of its own"
    if hasattr(kind, "units") or (hasattr(kind, "unit") and hasattr(kind, "to_value")):
        return "units", "pass its plain values, in a unit that you choose"
    return None


def _only_counts(index: Any) -> bool:
    """Whether a pandas axis has the labels that it gets by default."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    return bool(np.array_equal(index, np.arange(len(index))))
