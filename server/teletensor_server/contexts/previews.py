"""The edges of a tensor or of a window on it, in a few kilobytes whatever its size."""

import math

import numpy as np

from teletensor_protocol import errors, layout, shapes, tensors
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends import moving
from teletensor_server.backends.on_numpy.kernels.summary import EDGE_ITEMS, THRESHOLD, edges
from teletensor_server.engine.table import Arriving, DeferredOutput, Entry, Failed
from teletensor_server.runtime.memory import Value, peek
from teletensor_server.runtime.shared_slots import SharedSlot

_MAX_BYTES = 4096


def of(entry: Entry | None, window: pb.Window | None) -> pb.Glimpse:
    """It may run beside the attachment's work: nothing writes into a Value that is held here."""
    value = entry.read_unless_busy() if isinstance(entry, SharedSlot) else entry
    if value is None or isinstance(value, Arriving | DeferredOutput):
        return pb.Glimpse()
    if isinstance(value, Failed):
        return pb.Glimpse(failure=value.failure)
    device = moving.device_of(value)
    if not device.is_finished(peek(value)):
        return pb.Glimpse()
    shape = value.spec.shape if window is None else _checked_shape(window, value)
    edge_items, picks = _choose(shape, value.spec.dtype.itemsize)
    try:
        found = _take(value, window, shape, picks)
    except Error as error:  # a device may only now find that it has failed
        return pb.Glimpse(failure=errors.to_failure(error))
    preview = pb.Glimpse(header=moving.header(value), edge_items=edge_items)
    tensors.write(preview.edges, found, value.spec.dtype)
    return preview


def _checked_shape(window: pb.Window, value: Value) -> Ints:
    shape = tuple(window.shape)
    shapes.check(shape, value.spec.dtype.itemsize)
    shapes.permutation(window.order, len(value.spec.shape))
    if len(window.strides) != len(shape):
        raise InvalidValueError("a window needs a stride for each axis")
    first, last = (window.offset + x for x in layout.reach(shape, tuple(window.strides)))
    if 0 not in shape and not 0 <= first <= last < math.prod(value.spec.shape):
        raise InvalidValueError("the window reaches outside its tensor")
    return shape


def _choose(shape: Ints, itemsize: int) -> tuple[int, Array]:
    """How many items of each edge to show, and the row-major positions of what is sent."""
    size, most = math.prod(shape), min(_MAX_BYTES // itemsize, THRESHOLD)
    if size <= most:
        return 0, np.arange(size).reshape(shape) if size else np.empty(0, int)
    for count in range(EDGE_ITEMS, 0, -1):
        if math.prod(min(n, 2 * count + 1) for n in shape) <= most:
            positions = np.zeros((), int)
            for length in shape:
                positions = positions[..., None] * length + edges(length, count)
            return count, positions
    return EDGE_ITEMS, np.array(edges(size))


def _take(value: Value, window: pb.Window | None, shape: Ints, picks: Array) -> Array:
    if not picks.size:
        return np.empty(0, value.spec.dtype)
    device, whole = moving.device_of(value), value.spec.shape
    if not whole:
        return np.broadcast_to(device.to_numpy(value.array), picks.shape)
    positions, order = picks.ravel(), list(range(len(whole)))
    if window is not None:
        steps = zip(_unravel(positions, shape), window.strides, strict=True)
        positions = sum((at * stride for at, stride in steps), np.full(picks.size, window.offset))
        order = window.order[:]
    by_axis = dict(zip(order, _unravel(positions, [whole[axis] for axis in order]), strict=True))
    found = device.take(peek(value), [by_axis[axis] for axis in range(len(whole))])
    return device.to_numpy(found).reshape(picks.shape)


def _unravel(positions: Array, shape: Ints | list[int]) -> tuple[Array, ...]:
    return np.unravel_index(positions, shape) if shape else ()
