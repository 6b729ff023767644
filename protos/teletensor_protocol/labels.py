"""An xarray Dataset or DataArray as JSON, but for the arrays that travel or stay as tensors.

Both ends write it and read it, and a checkpoint keeps it. Reading makes only plain values.
"""

import base64
import datetime
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    StateError,
    quote,
    translating,
)

VERSION = 1
MAX_BYTES = 256 << 20

_PLAIN = (bool, int, float, str, type(None))
_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def is_labelled(x: Any) -> bool:
    """Its class tells, so nothing is imported."""
    return any(
        kind.__name__ in ("Dataset", "DataArray") and kind.__module__.startswith("xarray.")
        for kind in type(x).__mro__
    )


def can_be_remote(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtypes.is_supported(dtype.newbyteorder("="))


def encode(x: Any, is_member: Callable[[Any, bool], bool]) -> tuple[bytes, list[Any]]:
    """With the data that it leaves out. `is_member` takes a variable, and if it is a coordinate."""
    members: list[Any] = []
    indexes = [list(coords) for _, coords in x.xindexes.group_by_index()]

    def record(name: Any, variable: Any, is_coordinate: bool) -> dict[str, Any]:
        with translating(quote(name)):
            found = {"name": _written(name), "dims": _written(variable.dims), **_notes(variable)}
            found["is_coordinate"] = is_coordinate
            if (
                is_coordinate
                and name in x.xindexes
                and x.xindexes.is_multi(name)
                and name in x.dims
            ):
                return found  # its levels have its values
            if not (is_coordinate and name in x.xindexes) and is_member(variable, is_coordinate):
                members.append(variable.data)
                return {**found, "member": len(members) - 1}
            if type(variable.dtype).__name__ in ("CategoricalDtype", "DatetimeTZDtype"):
                raise InvalidTypeError(f"only pandas has the dtype {variable.dtype}: use astype")
            return {**found, "values": _written(np.asarray(variable.values))}

    document: dict[str, Any] = {"version": VERSION, "indexes": _written(indexes)}
    if hasattr(x, "data_vars"):
        document |= _notes(x)
        variables = x.variables
    else:
        document["array"] = record(x.name, x.variable, False)
        variables = x.coords.variables
    document["variables"] = [record(k, v, k in x.coords) for k, v in variables.items()]
    return json.dumps(document, separators=(",", ":")).encode(), members


def _notes(x: Any) -> dict[str, Any]:
    """An encoding can hold a library's own objects, which only say how a file was compressed."""
    notes: dict[str, Any] = {"attrs": [], "encoding": []}
    for key, value in x.attrs.items():
        with translating(f"the attribute {quote(key)}"):
            notes["attrs"].append([_written(key), _written(value)])
    for key, value in x.encoding.items():
        try:
            notes["encoding"].append([_written(key), _written(value)])
        except InvalidTypeError:
            continue
    return notes


def _written(x: Any) -> Any:
    if type(x) in _PLAIN:
        return x
    if isinstance(x, np.generic) or type(x) is np.ndarray:
        return _written_array(x)
    if type(x) in (list, tuple):
        return {type(x).__name__: list(map(_written, x))}
    if isinstance(x, Mapping):
        return {"dict": [[_written(k), _written(v)] for k, v in x.items()]}
    if type(x) is bytes:
        return {"bytes": base64.b64encode(x).decode()}
    if type(x) is complex:
        return {"complex": [x.real, x.imag]}
    if isinstance(x, np.dtype) and x.kind in "biufcmMSU":
        return {"dtype": x.str}
    if type(x) in (datetime.date, datetime.datetime, datetime.time):
        return {type(x).__name__: x.isoformat()}
    package = type(x).__module__.partition(".")[0]
    if package == "cftime":
        return {"cftime": [x.calendar, x.has_year_zero, *(getattr(x, name) for name in _FIELDS)]}
    if package == "pandas" and type(x).__name__ == "Interval":
        return {"interval": [_written(x.left), _written(x.right), x.closed]}
    if package == "pandas" and type(x).__name__ == "Timestamp" and x.tz is None:
        return {"timestamp": _written(x.to_datetime64())}
    raise InvalidTypeError(f"a {type(x).__name__} is not stored: use numbers, text or dates")


def _written_array(x: Any) -> dict[str, Any]:
    if x.dtype.kind in "OT":
        items = list(map(_written, x.ravel().tolist()))
        return {"objects": [items, x.shape, x.dtype.kind == "T"]}
    dtype, data = _written(x.dtype)["dtype"], base64.b64encode(x.tobytes()).decode()
    return {"array": [dtype, x.shape if isinstance(x, np.ndarray) else None, data]}


def decode(text: bytes, member: Callable[[int], Any]) -> Any:
    """`member` gives the data that `encode` left out, by its position."""
    try:
        document = json.loads(text)
        if document["version"] > VERSION:
            raise StateError("those labels were written by a newer teletensor: upgrade this one")
        return _rebuilt(document, member)
    except (Error, MemoryError, ImportError):
        raise
    except Exception as error:
        raise InvalidValueError(f"the labels are malformed: {error!r}") from None


def _rebuilt(document: dict[str, Any], member: Callable[[int], Any]) -> Any:
    import xarray as xr

    def variable(record: dict[str, Any]) -> Any:
        data = member(record["member"]) if "member" in record else _read(record["values"])
        if type(data) is np.ndarray and data.size and type(data.flat[0]).__name__ == "Interval":
            data = _pandas().IntervalIndex(data)
        notes = (_dict(record[key]) for key in ("attrs", "encoding"))
        # xarray would make dates of objects that look like them.
        return xr.Variable(
            _read(record["dims"]), data, *notes, fastpath=type(data) is np.ndarray and data.ndim > 0
        )

    records = {_read(x["name"]): x for x in document["variables"]}
    found = {name: variable(x) for name, x in records.items() if "values" in x or "member" in x}
    coordinates = {name: x for name, x in found.items() if records[name]["is_coordinate"]}
    x = xr.Dataset(coords=xr.Coordinates(coordinates, indexes={}))
    for names in _read(document["indexes"]):
        if all(x[name].ndim == 1 for name in names if name in found):
            x = x.set_xindex([name for name in names if name in found])
    if "array" in document:
        own = document["array"]
        array = xr.DataArray(data := variable(own), x.coords, name=_read(own["name"]))
        array.encoding = data.encoding
        return array
    x = x.assign({name: y for name, y in found.items() if name not in coordinates})
    x = x[list(records)] if records else x
    x.attrs, x.encoding = _dict(document["attrs"]), _dict(document["encoding"])
    return x


def _dict(pairs: list[Any]) -> dict[Any, Any]:
    return {_read(key): _read(value) for key, value in pairs}


def _read(x: Any) -> Any:
    if type(x) in _PLAIN:
        return x
    [(kind, value)] = x.items()
    return _READERS[kind](value)


def _dtype(text: str) -> DType:
    if not dtypes.is_safe_to_parse(text) or np.dtype(text).kind not in "biufcmMSU":
        raise InvalidValueError(f"labels have no dtype {quote(text)}")
    return np.dtype(text)


def _array(dtype: str, shape: list[int] | None, data: str) -> Any:
    if not _dtype(dtype).itemsize:  # of an empty string
        return _dtype(dtype).type()
    flat = np.frombuffer(bytearray(base64.b64decode(data)), _dtype(dtype))
    return flat[0] if shape is None else flat.reshape(shape)


def _objects(items: list[Any], shape: list[int], is_text: bool) -> Array:
    if len(items) != math.prod(shape):
        raise InvalidValueError("an array of labels does not have its shape")
    flat = np.fromiter(map(_read, items), object, len(items)).reshape(shape)
    return flat.astype(np.dtypes.StringDType()) if is_text else flat


def _cftime(calendar: str, has_year_zero: bool, *fields: int) -> Any:
    import cftime

    # xarray knows a calendar by the class.
    model = cftime.num2date(0, "days since 2000-01-01", calendar, has_year_zero=has_year_zero)
    return type(model)(*fields, has_year_zero=has_year_zero)


def _pandas() -> Any:
    import pandas

    return pandas


_READERS: dict[str, Callable[[Any], Any]] = {
    "list": lambda x: list(map(_read, x)),
    "tuple": lambda x: tuple(map(_read, x)),
    "dict": _dict,
    "bytes": base64.b64decode,
    "complex": lambda x: complex(*x),
    "dtype": _dtype,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "cftime": lambda x: _cftime(*x),
    "interval": lambda x: _pandas().Interval(_read(x[0]), _read(x[1]), x[2]),
    "timestamp": lambda x: _pandas().Timestamp(_read(x)),
    "array": lambda x: _array(*x),
    "objects": lambda x: _objects(*x),
}
