"""Learns the specs of a function's results from this machine's SciPy, with small matrices.

Each long axis is shortened, so that equal lengths stay equal and unequal ones keep their order.
"""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from teletensor._handles.apply import handles_in, has_data
from teletensor._handles.handle import TensorHandle
from teletensor._packs.calling import map_specs
from teletensor.scipy._serving import Call, Function
from teletensor.scipy._shapes import as_array, spec_of
from teletensor_protocol import dtypes, errors, layout, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.packs import arguments
from teletensor_protocol.specs import Spec

# Makes the small arguments, which it gets by parameter, fit one another.
Mend: TypeAlias = Callable[[dict[str, Any]], None]

_LONGEST_KEPT = 4
_GROUPS = ("lu_and_piv", "c_and_lower", "cb_and_lower", "c_or_cr")  # a tuple holds several arrays
_NUMBERS = ("subset_by_index", "select_range", "l_and_u", "axis", "eigvals")
_BOUNDS = ("subset_by_value",)
# SciPy's versions turn other dtypes into different floats.
_STABLE_DTYPES = tuple(map(np.dtype, ("f4", "f8", "c8", "c16", "i4", "i8")))


class MiniatureError(Exception):
    """SciPy refused the small arguments."""

    def __init__(self, error: Exception) -> None:
        self.error = errors.translate(error)


def _prepare(call: Call) -> None:
    """Lists become arrays. A flag or an index that is a handle is waited for."""

    def prepared(x: Any) -> Any:
        if isinstance(x, list | tuple | range):
            return as_array(x)
        is_number = isinstance(x, TensorHandle) and x._spec.shape == () and has_data(x)
        return x.resolve()[()] if is_number and x.dtype.kind in "biu" else x

    for name, x in call.given.items():
        if name in _NUMBERS:
            if isinstance(x, TensorHandle) or handles_in(x):
                found = as_array(x).tolist()
                call.given[name] = tuple(found) if isinstance(found, list) else found
        elif name in _GROUPS and (isinstance(x, tuple) or (name != "c_or_cr" and type(x) is list)):
            call.given[name] = tuple(map(prepared, x))
        elif name not in _BOUNDS:
            call.given[name] = prepared(x)


def results_of(call: Call, mend: Mend | None = None) -> Any:
    """Specs, nested as the results are."""
    _prepare(call)
    inputs: list[Spec] = []

    def as_input(x: Any) -> arguments.Input | None:
        if not hasattr(type(x), "__array__"):
            return None
        if isinstance(x, TensorHandle) and x._spec.shape is None and has_data(x):
            x._known_spec()  # the rank can decide what is returned
        inputs.append(spec_of(x))
        return arguments.Input(len(inputs) - 1, inputs[-1].form == specs.NUMPY_SCALAR)

    given = {name: not name.startswith("overwrite") and x for name, x in call.given.items()}
    text = arguments.write((), given, as_input)
    # A dtype equals None, so the key has its name.
    keys = tuple((x.shape, x.dtype and x.dtype.str, x.order) for x in inputs)
    return _results(call.function, text, keys, mend)


@functools.lru_cache(maxsize=256)
def _results(function: Function, text: str, inputs: tuple[Any, ...], mend: Mend | None) -> Any:
    has_ranks = all(shape is not None for shape, _, _ in inputs)
    shapes: list[Any] = [(None, None) if shape is None else shape for shape, _, _ in inputs]
    lengths = {n for shape in shapes for n in shape}
    if has_lengths := None not in lengths:
        long = sorted(n for n in lengths if n > _LONGEST_KEPT)
        shortened = {n: i for i, n in enumerate(long, _LONGEST_KEPT + 1)}
    else:
        shortened = dict.fromkeys(lengths - {0}, _LONGEST_KEPT)
    restored = {short: n for n, short in shortened.items()}
    has_dtypes = all(name and np.dtype(name) in _STABLE_DTYPES for _, name, _ in inputs)

    def spec(result: Any) -> Spec:
        array = np.asarray(result)
        shape = tuple(restored.get(n, n) if has_lengths else None for n in array.shape)
        dtype = dtypes.canonical(array.dtype) if has_dtypes else None
        found = specs.dense(shape if has_ranks else None, dtype, specs.order_of(array))
        is_scalar = has_ranks and not isinstance(result, np.ndarray)
        return found._replace(form=specs.NUMPY_SCALAR) if is_scalar else found

    small = [
        _miniature(tuple(shortened.get(n, n) for n in shape), name or "f8", order)
        for shape, (_, name, order) in zip(shapes, inputs, strict=True)
    ]
    _, given = arguments.read(text, small)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            if mend:
                mend(given)
            bound = inspect.BoundArguments(inspect.signature(function), given)
            result = function(*bound.args, **bound.kwargs)
    except Exception as error:
        raise MiniatureError(error) from None
    return map_specs(result, spec)


def _miniature(shape: tuple[int, ...], dtype: str, order: Any) -> Array:
    """Positive definite, and with no other structure that SciPy might look for."""
    order = order or tuple(range(len(shape)))
    array = np.ones([shape[i] for i in order], dtype).transpose(layout.inverse(order))
    rows, columns = (1, 1, *shape)[-2:]
    if array.dtype.kind == "b" and len(shape) > 1:
        array[...] = np.eye(rows, columns)
    elif shape and array.dtype.kind in "iufc":
        diagonal = np.eye(rows, columns).reshape(shape[-2:])
        array += (diagonal * (2 * columns + np.arange(columns))).astype(dtype)
    return array
