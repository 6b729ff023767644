"""An HDF5 object's attributes, as NetCDF's library gives them."""

from collections.abc import Collection
from typing import Any

import h5py
import numpy as np


def read(node: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of the names that it has. Text is a str, and an array of one element is a scalar."""
    attrs = node.attrs
    return {name: _plain(attrs[name]) for name in names if name in attrs} if len(attrs) else {}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if isinstance(value, h5py.Empty) else value
