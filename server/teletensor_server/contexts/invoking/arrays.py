"""Arrays to and from `InlineArray` messages. No conversion here changes a value unnoticed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import LITTLE_ENDIAN, Array, DType
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1.calling_pb2 import CallRequest, CallResponse, InlineArray
from teletensor_server.runtime.memory import Account, Value

VALUES, INTEGERS, DATA = CallRequest.VALUES, CallRequest.INTEGERS, CallRequest.DATA
_LISTED: dict[int, DType] = {VALUES: dtypes.FLOAT64, INTEGERS: dtypes.INT64}
_DOUBLES = LITTLE_ENDIAN[dtypes.FLOAT64]
_MAX_EXACT = 2**53 - 1  # a larger double may be the rounding of another integer
_PIECE = 1 << 14  # numbers that are converted between two chances for other threads
_MAX_LISTED_BYTES = 10  # of one number


class Input(NamedTuple):
    """How to read the elements of an input that has been checked."""

    form: int
    given: DType
    spec: Spec
    nbytes: int

    def read(self, elements: Any, account: Account) -> Value:
        """`values` can also be given as the bytes that they travel in."""
        form, given, spec, nbytes = self
        value = Value(account, spec, nbytes)
        if form == DATA and given is spec.dtype and given.kind != "b" and np.little_endian:
            value.array = np.ndarray(spec.shape, given, elements)
            return value
        if form == DATA:
            flat = np.frombuffer(elements, LITTLE_ENDIAN[given])
            if given.kind == "b" and flat.view(np.uint8).max() > 1:
                raise InvalidValueError("a bool is the byte 0 or 1")
        elif type(elements) is bytes:
            flat = _converted(np.frombuffer(elements, _DOUBLES), form, given)
        else:
            flat = _from_list(elements, form, given)
        if flat.dtype is not spec.dtype:
            flat = _exactly(flat, spec.dtype)
        value.array = flat.reshape(spec.shape)
        return value


def elements(message: InlineArray) -> Any:
    return message.data or message.integers or message.values


def check(message: InlineArray, wanted: Spec) -> Input:
    """What the message leaves out is taken from the `wanted` spec of its parameter."""
    lengths = len(message.values), len(message.integers), len(message.data)
    shape = message.shape[: shapes.MAX_RANK + 1]
    if sum(map(bool, lengths)) > 1:
        raise InvalidValueError("give just one of values, integers and data")
    length = max(lengths)
    form = (VALUES, INTEGERS, DATA)[lengths.index(length)]
    given = dtypes.named(message.dtype) if message.dtype else wanted.dtype
    if given is None and form == DATA:
        raise InvalidTypeError("its dtype is open, so bytes need one")
    given = _LISTED[form] if given is None else given
    dtype = given if wanted.dtype is None else wanted.dtype
    if not _can_convert(given, dtype):
        raise InvalidTypeError(f"it must be {dtype}, which cannot hold every {given}")
    width = given.itemsize if form == DATA else _numbers_per_element(given)
    if length % width:
        unit = "bytes" if form == DATA else "numbers"
        raise InvalidValueError(f"each {given} takes {width} {unit}, and there are {length:,}")
    spec = specs.dense(_shape(tuple(shape), wanted.shape, length // width), dtype)
    return Input(form, given, spec, spec.nbytes)


def _numbers_per_element(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def _can_convert(given: DType, wanted: DType) -> bool:
    """Integers' values decide whether they can. `_exactly` looks at those."""
    if dtypes.is_time(given) or dtypes.is_time(wanted):
        return given == wanted
    return np.can_cast(given, wanted, "safe") or (given.kind in "iu" and wanted.kind in "iu")


def _shape(given: Ints, wanted: shapes.Dims | None, count: int) -> Ints:
    if len(given) > shapes.MAX_RANK or min(given, default=0) < -1:
        raise InvalidValueError(f"a shape is up to {shapes.MAX_RANK} lengths, of -1 or more")
    dims = tuple(None if n == -1 else n for n in given)
    if not given:
        dims = (None,) * (count != 1) if wanted is None else wanted
    if dims.count(None) > 1:
        raise InvalidValueError(f"give its shape, since {dims} has more than one open length")
    rest = math.prod(n for n in dims if n is not None)
    shape = tuple(count // max(rest, 1) if n is None else n for n in dims)
    if math.prod(shape) != count:
        raise InvalidValueError(f"{count:,} elements do not make an array of shape {dims}")
    if not shapes.compatible(shape, wanted):
        raise InvalidValueError(f"it must have shape {wanted}, not {shape}")
    return shape


def _listed_as(dtype: DType) -> DType:
    """The dtype of the numbers that stand for its elements."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtypes.as_numbers(dtype)


def _from_list(numbers: Sequence[float], form: int, dtype: DType) -> Array:
    width = _numbers_per_element(dtype)
    flat = np.empty(len(numbers) // width, dtype)
    for start in range(0, len(numbers), _PIECE):
        piece = np.array(numbers[start : start + _PIECE], _LISTED[form])
        flat[start // width : (start + _PIECE) // width] = _converted(piece, form, dtype)
    return flat


def _converted(numbers: Array, form: int, dtype: DType) -> Array:
    if form == VALUES and dtype.kind == "f":
        return _rounded(numbers, dtype)
    convert = _exactly if form == INTEGERS else _rounded if dtype.kind == "c" else _whole
    return convert(numbers, _listed_as(dtype)).view(dtype)


def _rounded(numbers: Array, dtype: DType) -> Array:
    """A decimal such as 0.1 has no exact form, so it becomes the nearest."""
    rounded = numbers.astype(dtype)
    if np.count_nonzero(is_infinite := np.isinf(rounded)):
        _refuse(numbers, is_infinite & np.isfinite(numbers), f"is too large for {dtype}")
    return rounded


def _whole(numbers: Array, dtype: DType) -> Array:
    if dtype.itemsize == dtypes.INT64.itemsize:
        is_doubtful = np.abs(numbers) > _MAX_EXACT
        _refuse(numbers, is_doubtful, "may have been rounded: send it in `integers`, or as bytes")
    return _exactly(numbers, dtype)


def _exactly(flat: Array, dtype: DType) -> Array:
    converted = flat.astype(dtype)
    if flat.dtype.kind in "iu" and dtype.kind in "fc":
        # NumPy would compare these as floats. The way back can saturate, or meet an infinity.
        is_beyond = np.abs(converted.real.astype(np.float64)) >= np.iinfo(flat.dtype).max + 1.0
        is_beyond &= (flat > 0) | np.isinf(converted)
        is_changed = is_beyond | (converted.real.astype(flat.dtype) != flat)
    elif dtype.kind in "biu":
        is_changed = converted != flat
    else:
        return converted
    _refuse(flat, is_changed, f"has no exact form as {dtype}")
    return converted


def _refuse(numbers: Array, is_wrong: Array, problem: str) -> None:
    if np.count_nonzero(is_wrong):
        raise InvalidValueError(f"{numbers[is_wrong.argmax()]} {problem}")


def encoded_bytes(spec: Spec, form: int) -> int:
    """At most."""
    if form == DATA:
        return spec.nbytes
    return int(math.prod(spec.shape)) * _numbers_per_element(spec.dtype) * _MAX_LISTED_BYTES


class Output(NamedTuple):
    """How to write a result of one spec again and again."""

    name: str
    form: int
    packed: DType | None  # of the elements, if those are the last bytes and follow the `head`
    head: bytes

    @classmethod
    def of(cls, name: str, spec: Spec, form: int) -> "Output":
        is_doubles = spec.dtype.kind == "f" and form != DATA
        if not (is_doubles or form == DATA):
            return cls(name, form, None, b"")
        packed = _DOUBLES if is_doubles else LITTLE_ENDIAN[spec.dtype]
        example = np.zeros(spec.shape, packed)
        whole = serialized(name, example, spec.dtype, form)
        return cls(name, form, packed, whole[: len(whole) - example.nbytes])

    def write(self, value: Value) -> bytes:
        if self.packed is None:
            return serialized(self.name, value.array, value.spec.dtype, self.form)
        return self.head + np.asarray(value.array, self.packed).tobytes()


def serialized(name: str, array: Array, dtype: DType, form: int) -> bytes:
    """A response with this one result. Several, joined, are a response with all of theirs."""
    response = CallResponse()
    _write(response.results.add(name=name), array, dtype, form)
    return response.SerializeToString()


def _write(message: InlineArray, array: Array, dtype: DType, form: int) -> None:
    message.dtype = dtypes.NAMES[dtype]
    message.shape.extend(array.shape)
    if form != DATA:
        flat = np.ascontiguousarray(array, dtype).reshape(-1).view(_listed_as(dtype))
        form = _form_for(flat, form)
    if form == DATA:
        message.data = np.asarray(array, LITTLE_ENDIAN[dtype]).tobytes()
        return
    numbers: Any = message.values if form == VALUES else message.integers
    for start in range(0, len(flat), _PIECE):
        numbers.extend(flat[start : start + _PIECE].astype(_LISTED[form]).tolist())


def _form_for(flat: Array, form: int) -> int:
    """The first, from that form on, that holds the numbers."""
    if flat.dtype.kind == "f":
        return VALUES
    if flat.dtype.itemsize < dtypes.INT64.itemsize or not flat.size:
        return form
    least, most = int(flat.min()), int(flat.max())
    if most > np.iinfo(np.int64).max:
        return DATA
    return INTEGERS if max(-least, most) > _MAX_EXACT else form
