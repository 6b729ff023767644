"""An HDF5 object's attributes, as NetCDF's library gives them."""

import contextlib
from collections.abc import Collection
from typing import Any

import h5py
import numpy as np

# HDF5's and NetCDF's own bookkeeping.
_INTERNAL = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_nc3_strict"}
_INTERNAL |= {"_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid"}


def read(node: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of the names that it has. Text is a str, and an array of one element is a scalar."""
    attrs = node.attrs
    return {name: _plain(attrs[name]) for name in names if name in attrs} if len(attrs) else {}


def own(node: Any) -> dict[str, Any]:
    """All that its writer gave it, and that h5py can read."""
    found: dict[str, Any] = {}
    for name in node.attrs:
        with contextlib.suppress(OSError, TypeError):
            found |= read(node, {name} - _INTERNAL)
    return found


def as_in_netcdf(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return "" if value is None else value
    if value.dtype.kind in "OS":
        return list(map(_plain, value.flat))
    return value.ravel().astype(value.dtype.newbyteorder("="))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if isinstance(value, h5py.Empty) else value
