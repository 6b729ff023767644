"""The measurements of `scipy.ndimage`. Numbers stay on the server, and Python's lists come here."""

import itertools
import warnings
from typing import Any

import numpy as np

from teletensor._array.creation import arange
from teletensor._handles import conversions, reading, views
from teletensor._handles.apply import handles_in, has_data, is_watched
from teletensor._handles.handle import TensorHandle
from teletensor.scipy._serving import Call
from teletensor_protocol import dtypes, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import TRANSLATED, UnsupportedError
from teletensor_protocol.specs import UNKNOWN

_WORTH_COUNTING = 256  # labels, beyond which a range of them is made on the server


def _fetch(call: Call, *results: TensorHandle) -> tuple[Array, ...]:
    if not all(map(has_data, results)):
        raise UnsupportedError(
            f"{call.name} gives Python's objects here, whose number depends on data: call it "
            "outside the function"
        )
    if any(is_watched(x) and x.dtype.kind == "f" for x in results):
        conversions.check(*results)
    return reading.resolve(*results)


def _is_scalar(index: Any) -> bool:
    return views.is_scalar(index) if isinstance(index, TensorHandle) else np.isscalar(index)


def _result_shape(call: Call) -> Any:
    """It also spares the upload of an index such as `np.arange(1, n + 1)`."""
    index, near = call["index"], handles_in([call["input"], call["labels"]])
    if call["labels"] is None or index is None or _is_scalar(index):
        return ()
    shape = call.spec("index").shape
    if not isinstance(call["index"], TensorHandle) and np.size(index) > _WORTH_COUNTING:
        call.given["index"] = index = np.asarray(index)
        if near and index.ndim == 1 and index.dtype.kind == "i":
            start, stop = int(index[0]), int(index[0]) + len(index)
            if np.array_equal(index, np.arange(start, stop)):
                call.given["index"] = arange(start, stop, dtype=index.dtype, device=near[0].device)
    return shape


def _result_dtype(call: Call, is_single: bool) -> Any:
    """SciPy shows it on one element."""
    if (dtype := call.spec("input").dtype) is None:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = call.function(np.ones(1, dtype), np.ones(1, int), None if is_single else [1])
    except TRANSLATED:
        return None
    return dtypes.canonical(found.dtype)


def statistic(call: Call) -> Any:
    shape = _result_shape(call)
    return call.run(specs.computed(shape, _result_dtype(call, shape == ())))


def _as_points(table: Any, is_single: bool) -> Any:
    return tuple(table) if is_single else [tuple(row) for row in table]


def _rows(call: Call, shape: Any, dtype: Any) -> specs.Spec:
    """Of points. Only a function needs it, where a tuple of handles stands for each."""
    lengths = call.spec("input").shape
    if lengths is None or shape is None or len(shape) > 1 or None in shape or 0 in shape:
        return UNKNOWN
    return specs.dense((*shape, len(lengths)), dtype)


def _in_function(table: TensorHandle, is_single: bool) -> Any:
    if is_single:
        return tuple(table[i] for i in range(len(table)))
    return [_in_function(table[i], True) for i in range(len(table))]


def points(call: Call) -> Any:
    shape = _result_shape(call)
    is_real = call.spec("input").dtype is not None and call.spec("input").dtype.kind != "c"
    dtype = dtypes.INT64 if "position" in call.name else dtypes.FLOAT64 if is_real else None
    table = call.run(spec := _rows(call, shape, dtype))
    if spec.shape and not has_data(table):
        return _in_function(table, shape == ())
    return _as_points(_fetch(call, table)[0], shape == ())


def extrema(call: Call) -> Any:
    shape = _result_shape(call)
    values, places = (
        specs.computed(shape, call.spec("input").dtype),
        _rows(call, shape, dtypes.INT64),
    )
    found = call.run((values, values, places, places))
    if places.shape and not has_data(found[0]):
        return (*found[:2], *(_in_function(x, shape == ()) for x in found[2:]))
    low, high, *tables = _fetch(call, *found)
    return (low[()], high[()], *(_as_points(x, shape == ()) for x in tables))


def histogram(call: Call) -> Any:
    _result_shape(call)
    if call["index"] is None:
        bins = call["bins"]
        is_known = isinstance(bins, int | np.integer) and bins >= 0
        return call.run(specs.dense((int(bins) if is_known else None,), dtypes.INT64))
    are_there, counts = _fetch(call, *call.run((specs.dense((None,), dtypes.BOOL), UNKNOWN)))
    found = np.full(len(are_there), None, object)
    for i, row in zip(np.flatnonzero(are_there), counts, strict=True):
        found[i] = row
    return found[0] if _is_scalar(call["index"]) else found


def find_objects(call: Call) -> Any:
    are_there, bounds = _fetch(call, *call.run((specs.dense((None,), dtypes.BOOL), UNKNOWN)))
    boxes = (tuple(itertools.starmap(slice, box)) for box in bounds.tolist())
    return [next(boxes) if is_there else None for is_there in are_there.tolist()]


def value_indices(call: Call) -> Any:
    """The indices stay on the server, as views of one array."""
    call.spec("arr")
    arr = call["arr"]
    table = specs.dense((np.ndim(arr), np.size(arr)), dtypes.INT64)
    *small, indices = call.run((UNKNOWN, specs.dense((None,), dtypes.INT64), table))
    values, counts = _fetch(call, *small)
    spans = itertools.pairwise([0, *itertools.accumulate(counts.tolist())])
    return {
        value: tuple(indices[axis, start:stop] for axis in range(len(indices)))
        for value, (start, stop) in zip(values, spans, strict=True)
    }
