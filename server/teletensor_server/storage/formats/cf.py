"""The CF conventions, by which attributes say what a NetCDF, HDF5 or Zarr array's numbers mean.

The dtypes and the order of the arithmetic are xarray's, so that the bits are too.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import Error, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks, cf_times
from teletensor_server.storage.formats.cf_times import AS_STORED
from teletensor_server.storage.formats.stored import Ranges, Stored

Attributes: TypeAlias = Mapping[str, Any]

_FILLS = ("_FillValue", "missing_value")
OF_BOUNDED = ("bounds", "units", "calendar")
ATTRIBUTES = (*_FILLS, "scale_factor", "add_offset", "_Unsigned", "dtype", *OF_BOUNDED)
_FLOAT32 = np.dtype(np.float32)


def as_requested(stored: Stored, attributes: Attributes, request: LoadRequest, job: Job) -> Stored:
    try:
        return stored if request.as_stored else _decoded(stored, attributes, job)
    except Error as error:
        if not request.describe:
            raise
        return stored._replace(problem=str(error))


def _decoded(stored: Stored, attributes: Attributes, job: Job) -> Stored:
    if dtypes.is_time(stored.dtype):
        return _with_nats(stored, attributes.get("_FillValue"), job)
    clock = cf_times.clock_of(*(_text(attributes, name) for name in ("units", "calendar", "dtype")))
    signed = _with_its_sign(stored.dtype, attributes.get("_Unsigned"))
    scale, offset = (_one_number(attributes, name) for name in ("scale_factor", "add_offset"))
    fills = [x for name in _FILLS for x in _numbers(attributes, name) if x == x]
    if signed.kind == "b":
        fills = []
    if clock is not None and signed.kind not in "iuf":
        raise InvalidValueError(f"its units are of time, and it holds {signed}: {AS_STORED}")
    if clock is not None and scale is None and offset is None:

        def count(numbers: Array) -> Array:
            values = numbers.view(signed)
            return clock.times(values, np.isin(numbers, fills) | np.isin(values, fills))

        return _mapped(stored, count, clock.dtype, job, cf_times.BYTES_IN_DECODING)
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

    if clock is not None:
        return _mapped(
            stored, lambda x: clock.times(decode(x)), clock.dtype, job, cf_times.BYTES_IN_DECODING
        )
    return _mapped(stored, decode, np.dtype(bool) if is_bool else dtype, job)


def _with_nats(stored: Stored, fill: Any, job: Job) -> Stored:
    """Only Zarr stores times as they are."""
    if not isinstance(fill, stored.dtype.type) or np.isnat(fill):
        return stored
    nat = np.array("NaT", stored.dtype)
    return _mapped(stored, lambda x: np.where(x == fill, nat, x), stored.dtype, job)


def _mapped(
    stored: Stored, decode: Callable[[Array], Array], dtype: DType, job: Job, scratch: int = 8
) -> Stored:
    """A block at a time, so that the stored numbers are never all in memory."""
    widest = max(stored.dtype.itemsize, dtype.itemsize, scratch)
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
    """The ends of a coordinate's intervals have its units and calendar, and need not say so."""
    if shape[-1:] == (2,) and not ("units" in attributes and "calendar" in attributes):
        for other in siblings():
            if _text(other, "bounds") == name:
                return {
                    "units": other.get("units"),
                    "calendar": other.get("calendar"),
                    **attributes,
                }
    return attributes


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
