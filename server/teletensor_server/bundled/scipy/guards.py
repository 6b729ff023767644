"""What `signal`, `linalg` and `interpolate` ask of arguments before compiled code gets them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array

# As an op's seconds, this gives it a process of its own, where a crash or a hang harms nothing.
APART = math.inf
_LARGEST_TAME = 1e30


def arrays_in(x: Any) -> Iterator[Array]:
    """Among a call's arguments. A list or a tuple of numbers counts as an array."""
    if isinstance(x, dict):
        x = list(x.values())
    elif isinstance(x, list | tuple) and _is_numbers(x):
        x = np.asarray(x)
    if isinstance(x, np.ndarray):
        yield x
    elif isinstance(x, list | tuple):
        for member in x:
            yield from arrays_in(member)


def _is_numbers(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return bool(x) and all(map(_is_numbers, x))
    return isinstance(x, int | float | complex | np.generic)


def is_tame(x: Any) -> bool:
    """Whether no array in it is empty, or has a value that is not finite or could overflow."""
    with np.errstate(all="ignore"):
        return all(y.size and float(np.abs(y).max()) < _LARGEST_TAME for y in arrays_in(x))


def lent(x: Any) -> Any:
    """For a kernel that only reads, but refuses a read-only array or treats it differently."""
    if not isinstance(x, np.ndarray):
        return x
    view = x.view()
    try:
        view.flags.writeable = True
    except ValueError:  # as for a mapped file
        return x.copy("K")
    return view


def copied(x: Any) -> Any:
    """For a kernel that may write into its arguments, whatever their flags say."""
    if isinstance(x, list | tuple):
        return type(x)(map(copied, x))
    return x.copy("K") if isinstance(x, np.ndarray) else x
