"""Arrays and specs to and from their messages."""

import functools

import numpy as np

from teletensor_protocol import dtypes, layout, shapes, specs
from teletensor_protocol.dtypes import LITTLE_ENDIAN, Array, DType
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.specs import Spec, order_of
from teletensor_protocol.v1.data_pb2 import Shape, Tensor, TensorSpec


def encode_spec(spec: Spec) -> TensorSpec:
    message = TensorSpec(dtype="" if spec.dtype is None else dtypes.NAMES[spec.dtype])
    if spec.shape is not None:
        message.shape.CopyFrom(Shape(dims=[-1 if n is None else n for n in spec.shape]))
    return message


def decode_shape(message: TensorSpec) -> shapes.Dims | None:
    if message.HasField("shape"):
        return tuple(None if n == -1 else n for n in message.shape.dims)
    return None


def decode_spec(message: TensorSpec) -> Spec:
    dtype = dtypes.named(message.dtype) if message.dtype else None
    return specs.dense(decode_shape(message), dtype)


def encode_header(array: Array, dtype: DType) -> Tensor:
    return Tensor(dtype=dtypes.NAMES[dtype], shape=array.shape, order=order_of(array))


def header_of(spec: Spec) -> Tensor:
    order = None if spec.order == tuple(range(len(spec.shape))) else spec.order
    return Tensor(dtype=dtypes.NAMES[spec.dtype], shape=spec.shape, order=order)


def decode_header(message: Tensor) -> Spec:
    return _layout_of(message.dtype, (*message.shape[:],), (*message.order[:],))[0]


@functools.lru_cache(maxsize=256)
def _layout_of(name: str, shape: layout.Ints, axes: layout.Ints) -> tuple[Spec, int, layout.Ints]:
    """A header's spec, its size in bytes, and its strides in bytes."""
    order = shapes.permutation(axes, len(shape)) if axes else None
    spec = specs.dense(shape, dtypes.named(name), order)
    return spec, spec.nbytes, tuple(stride * spec.dtype.itemsize for stride in spec.strides)


def write(message: Tensor, array: Array, dtype: DType) -> None:
    """Fills a message in place, which saves copying the data into its parent."""
    message.dtype = dtypes.NAMES[dtype]
    message.shape.extend(array.shape)
    if order := order_of(array):
        message.order.extend(order)
        array = array.transpose(order)
    message.data = np.asarray(array, LITTLE_ENDIAN[dtype]).tobytes()


def decode(message: Tensor) -> Array:
    """A read-only array over the message's data."""
    spec, nbytes, strides = _layout_of(message.dtype, (*message.shape[:],), (*message.order[:],))
    data = message.data
    if len(data) != nbytes:
        raise InvalidValueError(f"{spec.describe()} takes {nbytes} bytes, not {len(data)}")
    if nbytes and np.little_endian:
        return np.ndarray(spec.shape, spec.dtype, data, 0, strides)
    return arrange(np.frombuffer(data, LITTLE_ENDIAN[spec.dtype]), spec)


def decode_expected(message: Tensor, spec: Spec) -> Array:
    """A writable array, for a reader that knows the spec and need not check it again."""
    if message.order or not np.little_endian:
        return decode(message).copy("K")
    return np.ndarray(spec.shape, spec.dtype, message.data).copy()


def arrange(flat: Array, spec: Spec) -> Array:
    """Views a run of elements as an array with the spec's shape and layout."""
    order = spec.order or ()
    ordered = flat.astype(spec.dtype, copy=False).reshape([spec.shape[axis] for axis in order])
    return ordered.transpose(layout.inverse(order))
