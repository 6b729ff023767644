"""What Parquet, Arrow and CSV share: choosing columns, and a dtype that loses nothing."""

from collections.abc import Callable, Sequence

import numpy as np

from teletensor_protocol import dtypes, literals
from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import (
    InvalidIndexError,
    InvalidKeyError,
    InvalidValueError,
    UnsupportedDTypeError,
    quote,
)
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest, Selection
from teletensor_server.storage.formats.groups import listing
from teletensor_server.storage.formats.stored import Arrays


def selection_of(request: LoadRequest) -> Selection | None:
    given = [name for name in ("key", "columns") if request.HasField(name)]
    if len(given) > 1:
        raise InvalidValueError("pass key= for separate columns or columns= for a matrix, not both")
    selection: Selection | None = getattr(request, given[0]) if given else None
    if selection is not None and not selection.items:
        raise InvalidValueError(f"{given[0]}= is empty")
    return selection


def positions(selection: Selection, names: Sequence[str], width: int) -> list[int]:
    """`names` is empty if the columns have none. Case only matters where it tells two apart."""
    places: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        places.setdefault(name.casefold(), []).append(position)

    def find(item: Selection.Item) -> int:
        if not item.HasField("name"):
            if not -width <= item.position < width:
                raise InvalidIndexError(f"there is no column {item.position} among {width}")
            return item.position % width
        alike = places.get(item.name.casefold(), [])
        found = [position for position in alike if names[position] == item.name] or alike
        if not found:
            known = (
                f"only {listing(names)}"
                if names
                else "and no header: choose by position, or pass header=True"
            )
            raise InvalidKeyError(f"there is no column {quote(item.name)}, {known}")
        if len(found) > 1:
            raise InvalidValueError(f"several columns have the name {quote(item.name)}")
        return found[0]

    return [find(item) for item in selection.items]


def keys(selection: Selection, names: Sequence[str], found: Sequence[int]) -> list[str]:
    """What a dict calls the chosen columns: what the caller did, or else what the file does."""
    pairs = zip(selection.items, found, strict=True)
    return [item.name or (names[i] if names else str(i)) for item, i in pairs]


def asked_dtype(request: LoadRequest) -> DType | None:
    return dtypes.named(request.dtype) if request.dtype else None


def filler(request: LoadRequest) -> Scalar | None:
    return literals.decode_scalar(request.missing) if request.HasField("missing") else None


def check_same_kind(given: DType, wanted: DType) -> None:
    """NumPy would take a number for a count of the time's unit, and the other way round."""
    if given.kind != wanted.kind and (dtypes.is_time(given) or dtypes.is_time(wanted)):
        raise UnsupportedDTypeError(
            f"{given} does not load as {wanted}: load it by itself, with key= and no dtype=, and "
            "then call astype"
        )


def _in_unit(values: Array, dtype: DType, place: Callable[[int], str]) -> Array:
    try:
        result = values.astype(dtype)
        is_lost = result.astype(values.dtype).view(np.int64) != values.view(np.int64)
    except OverflowError:  # where older versions of NumPy wrap round
        raise InvalidValueError(f"{dtype} cannot hold all the values of {values.dtype}") from None
    if is_lost.any():
        position = int(is_lost.argmax())
        raise InvalidValueError(f"{place(position)}: {dtype} cannot hold {values.flat[position]}")
    return result


def cast(values: Array, dtype: DType, may_round: bool, place: Callable[[int], str]) -> Array:
    """Refuses any change of value, but for the rounding of floats that the caller asked for.

    `place` describes an element, given its flat position.
    """
    if values.dtype == dtype:
        return values
    check_same_kind(values.dtype, dtype)
    if dtypes.is_time(dtype):
        return _in_unit(values, dtype, place)
    with np.errstate(all="ignore"):
        is_real = dtype.kind != "c" and values.dtype.kind == "c"
        result: Array = (values.real if is_real else values).astype(dtype)
        if dtype.kind in "fc" and (may_round or values.dtype.kind in "bfc"):
            is_lost = np.isinf(result) & np.isfinite(values)
        else:
            # Both ways: the plain comparison rounds large integers, and the way back wraps.
            is_lost = (result != values) | (result.real.astype(values.dtype) != values)
    if is_real:
        is_lost |= values.imag != 0
    if is_lost.any():
        position = int(is_lost.argmax())
        raise does_not_fit(place(position), values.flat[position].item(), dtype, may_round)
    return result


def does_not_fit(place: str, value: Scalar, dtype: DType, is_asked: bool) -> InvalidValueError:
    if value != value:
        advice = "pass missing= a number to stand for it"
        return InvalidValueError(f"{place}: a value is missing, and {dtype} has no NaN: {advice}")
    advice = (
        "" if is_asked else ": load its column alone with key=, or pass dtype=float to round it"
    )
    return InvalidValueError(f"{place}: {dtype} cannot hold {quote(value)}{advice}")


def named_columns(arrays: Arrays, request: SaveRequest) -> dict[str, Array] | None:
    """The columns of a table that is to be saved, if they have names."""
    if isinstance(arrays, dict):
        if request.columns:
            raise InvalidValueError("columns= names a matrix's columns, and a dict has its keys")
        named = arrays
    elif request.columns:
        matrix = arrays[:, None] if arrays.ndim == 1 else arrays
        if matrix.ndim != 2 or not matrix.shape[1] == len({*request.columns}) == len(
            request.columns
        ):
            raise InvalidValueError(
                f"columns= needs a different name for each column of shape {arrays.shape}"
            )
        named = dict(zip(request.columns, matrix.T, strict=True))
    else:
        return None
    if len({array.shape[:1] for array in named.values()}) > 1:
        shapes = ", ".join(f"{quote(name)} {array.shape}" for name, array in named.items())
        raise InvalidValueError(f"a table's columns have the same length, unlike {shapes}")
    return named
