"""The CF conventions, by which attributes say what a NetCDF, HDF5 or Zarr array's numbers mean.

The dtypes and the order of the arithmetic are xarray's, so that the bits are too.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import Error, InvalidValueError, UnsupportedDTypeError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.stored import Ranges, Stored

Attributes: TypeAlias = Mapping[str, Any]

_FILLS = ("_FillValue", "missing_value")
ATTRIBUTES = (*_FILLS, "scale_factor", "add_offset", "_Unsigned", "dtype", "units", "bounds")
AS_STORED = "pass decode=False for the stored numbers"
_DATES = re.compile(r"\bsince\s+[-+]?\d")
_FLOAT32 = np.dtype(np.float32)


def as_requested(stored: Stored, attributes: Attributes, request: LoadRequest, job: Job) -> Stored:
    try:
        return stored if request.as_stored else _decoded(stored, attributes, job)
    except Error as error:
        if not request.describe:
            raise
        return stored._replace(problem=str(error))


def _decoded(stored: Stored, attributes: Attributes, job: Job) -> Stored:
    _refuse_times(attributes)
    signed = _with_its_sign(stored.dtype, attributes.get("_Unsigned"))
    scale, offset = (_one_number(attributes, name) for name in ("scale_factor", "add_offset"))
    fills = [x for name in _FILLS for x in _numbers(attributes, name) if x == x]
    if signed.kind == "b":
        fills = []
    if scale is None and offset is None:
        dtype = _with_room_for_nan(signed) if fills else signed
    elif not fills and signed.kind == "f" and any(name in attributes for name in _FILLS):
        dtype = signed
    else:
        dtype = _unpacked(signed, scale, offset, has_fills=bool(fills))
    is_bool = _text(attributes, "dtype") == "bool"
    if dtype == stored.dtype and not (fills or is_bool) and scale is None and offset is None:
        return stored

    def decode(numbers: Array) -> Array:
        values = numbers.view(signed).astype(dtype)
        for fill in fills:
            is_filled = (numbers == fill) | (values == fill)
            values[is_filled] = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
        if scale is not None:
            values *= scale
        if offset is not None:
            values += offset
        return values

    return _mapped(stored, decode, np.dtype(bool) if is_bool else dtype, job)


def _mapped(stored: Stored, decode: Callable[[Array], Array], dtype: DType, job: Job) -> Stored:
    """A block at a time, so that the stored numbers are never all in memory."""
    widest = max(stored.dtype.itemsize, dtype.itemsize, 8)
    tile = blocks.block_shape(stored.shape, widest, stored.chunk)

    def fill(out: Array, ranges: Ranges) -> None:
        count = math.prod(map(min, tile, out.shape))
        nbytes = count * (stored.dtype.itemsize + widest + 3)  # with three masks
        with blocks.reserving(job, nbytes), np.errstate(all="ignore"):
            for there, here in blocks.tiles(ranges, tile, job):
                part = tuple(range(x.start, x.stop, x.step) for x in there)
                numbers = np.zeros([len(x) for x in part], stored.dtype)
                stored.fill(numbers, part)
                out[here] = decode(numbers)

    return stored._replace(dtype=dtype, fill=fill)


def with_units_of_bounded(
    attributes: Attributes, name: str, shape: Ints, siblings: Callable[[], Iterable[Attributes]]
) -> Attributes:
    """The ends of a coordinate's intervals have its units, and need not say so."""
    if "units" not in attributes and shape[-1:] == (2,):
        for other in siblings():
            if _text(other, "bounds") == name:
                return {**attributes, "units": other.get("units")}
    return attributes


def _refuse_times(attributes: Attributes) -> None:
    units = _text(attributes, "units")
    is_duration = _text(attributes, "dtype").startswith("timedelta64")
    if is_duration or _DATES.search(units):
        raise UnsupportedDTypeError(
            f"it holds {'durations' if is_duration else 'dates'}, in {quote(units)}, and there is "
            f"no dtype for times: {AS_STORED}"
        )


def _text(attributes: Attributes, name: str) -> str:
    return value if isinstance(value := attributes.get(name), str) else ""


def _numbers(attributes: Attributes, name: str) -> Array:
    value = attributes.get(name)
    if isinstance(value, str) and value.lower() == "nan":  # as strict JSON has to spell it
        value = np.nan
    numbers = np.ravel([] if value is None else value)
    if numbers.dtype.kind not in "biufc":
        raise InvalidValueError(f"its {name} is {quote(value)}, not a number: {AS_STORED}")
    return numbers


def _one_number(attributes: Attributes, name: str) -> Any:
    """A NumPy scalar or a Python one, as it came: they promote differently."""
    if (value := attributes.get(name)) is None:
        return None
    numbers = _numbers(attributes, name)
    if numbers.size != 1 or numbers.dtype.kind not in "iuf":
        raise InvalidValueError(f"its {name} is {quote(value)}, not one real number: {AS_STORED}")
    return value if isinstance(value, np.number) else numbers.item()


def _with_its_sign(dtype: DType, unsigned: Any) -> DType:
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((dtype.kind, str(unsigned).lower()))
    return np.dtype(f"{kind}{dtype.itemsize}") if kind else dtype


def _with_room_for_nan(dtype: DType) -> DType:
    if dtype.kind in "fc":
        return dtype
    return _FLOAT32 if dtype.itemsize <= 2 else dtypes.FLOAT64


def _unpacked(packed: DType, scale: Any, offset: Any, *, has_fills: bool) -> DType:
    """The attributes' own dtype, where that can hold the result."""
    found = {np.dtype(type(x)) for x in (scale, offset) if x is not None}
    dtype = found.pop() if len(found) == 1 and scale is not None else dtypes.FLOAT64
    if offset is not None and (dtype != _FLOAT32 or (packed.kind in "iu" and packed.itemsize == 4)):
        dtype = dtypes.FLOAT64
    if dtype.kind != "f" and (has_fills or not np.can_cast(packed, dtype)):
        dtype = dtypes.FLOAT64
    return dtypes.canonical(np.promote_types(packed, dtype) if packed.kind == "c" else dtype)
