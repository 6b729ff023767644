"""A Zarr array's attributes, as xarray understands them."""

import base64
import struct
from typing import Any

from teletensor_server.storage.formats import cf


def names_dimensions(metadata: dict[str, Any]) -> bool:
    """Whether the array is one of xarray's, or of NetCDF's own library."""
    keys = {key.upper() for key in (*metadata, *metadata["attributes"])}
    return bool(metadata.get("dimension_names") or keys & {"_ARRAY_DIMENSIONS", "_NCZARR_ARRAY"})


def for_decoding(metadata: dict[str, Any], array: Any) -> cf.Attributes:
    """In a plain array, the fill value only stands for chunks that were never written."""
    found = dict(metadata["attributes"])
    if array.metadata.zarr_format == 2:
        if names_dimensions(metadata) and array.fill_value is not None:
            found["_FillValue"] = array.fill_value
    elif isinstance(fill := found.get("_FillValue"), list) and array.dtype.kind == "c":
        found["_FillValue"] = complex(*map(_float, fill))
    elif fill is not None and array.dtype.kind not in "OSUT":
        found["_FillValue"] = _float(fill)
    return found


def without_bookkeeping(found: cf.Attributes) -> dict[str, Any]:
    hidden = ("_ARRAY_DIMENSIONS", "_NC")
    return {name: x for name, x in found.items() if not name.upper().startswith(hidden)}


def _float(value: Any) -> Any:
    """JSON has no NaN, so xarray writes the bytes of a float in base 64."""
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        return struct.unpack("<d", base64.standard_b64decode(value))[0]
    return value
