"""NumPy's and SciPy's ufuncs on handles, with their methods and keywords."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor._array import creation, elementwise, fallback, matrices, special
from teletensor._array.fallback import Declined
from teletensor._array.orders import with_order
from teletensor._array.outputs import apply_into, as_mask, check_is_array
from teletensor._array.statistical import lenient_axis
from teletensor._array.table import NOT_GIVEN
from teletensor._core import errstate
from teletensor._handles import foreseen, gathering, times, updates, views
from teletensor._handles.apply import apply, apply_on, apply_pair, as_number, find_target, has_data
from teletensor._handles.handle import TensorHandle, method
from teletensor._handles.operators import wraps_arrays
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import dtypes, ops, specs
from teletensor_protocol.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedDTypeError,
    translating,
)
from teletensor_protocol.ops import Op, ufunc_methods
from teletensor_protocol.specs import Spec

UFUNCS: dict[np.ufunc, Op] = ops.elementwise.BY_UFUNC | ops.linear_algebra.BY_UFUNC
_WITH_ONE_RESULT = {ufunc: op for ufunc, op in UFUNCS.items() if ufunc.nout == 1}
# Those that a loop tests elements with, and that give the same bits on any machine.
_EXACT = frozenset(
    [np.absolute, np.ceil, np.fabs, np.floor, np.isfinite, np.isinf, np.isnan, np.sign, np.sqrt]
) | {np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.not_equal}
# An operand of any other type may want to take the call itself.
_PLAIN = frozenset([TensorHandle, np.ndarray, *specs.SCALAR_SPECS, *np.sctypeDict.values()])


@method("__array_ufunc__")
def _call_ufunc(
    x: TensorHandle, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any
) -> Any:
    op = _WITH_ONE_RESULT.get(ufunc)
    try:
        # An operator between one of NumPy's scalars and a handle arrives here too.
        if x._cell.value.spec.form == specs.NUMPY_SCALAR and not isinstance(inputs[0], np.generic):
            inputs = _wrapping_silently(op, inputs) if method == "__call__" else inputs
        try:
            # One of NumPy's ufuncs has one input or two.
            is_plain = type(inputs[0]) in _PLAIN and type(inputs[-1]) in _PLAIN
            if is_plain and op is not None and method == "__call__" and not kwargs:
                if x._ahead is not None and ufunc in _EXACT:
                    return foreseen.follow(ufunc, apply(op, *inputs), *inputs)
                if ufunc.signature is None and len(inputs) == 2:
                    # `np.float64(2) * handle` is a common line, and takes the shorter way.
                    first, second = inputs
                    if type(first) is np.float64 and type(n := as_number(first, second)) is float:
                        return apply_pair(op, n, second)
                return apply(op, *inputs)
            if method == "__call__" and np.matrix in map(type, inputs) and "out" not in kwargs:
                return matrices.wrapped(ufunc(*matrices.plain(inputs), **kwargs))
            if method == "at" and not isinstance(inputs[0], TensorHandle):
                return fallback.run_on_copies(ufunc.at, inputs, kwargs)  # writing here is asking
            if (is_numpys := ufunc in UFUNCS) or special.is_special(ufunc):
                for y in (*inputs, *kwargs.get("out", ())):
                    if type(y) not in _PLAIN and wraps_arrays(y):
                        return NotImplemented
                if is_numpys:
                    return _METHODS[method](ufunc, *inputs, **kwargs)
                return _call_special(ufunc, method, inputs, kwargs)
        except (Declined, UnsupportedDTypeError):
            pass
        return _run_locally(ufunc, method, inputs, kwargs)
    except Error as error:
        hide_own_frames(error)
        raise


def _call_special(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    special.check_errstate()
    if method == "__call__" and not kwargs:
        return special.call(ufunc.__name__, *inputs)
    if method not in ("__call__", "outer"):
        raise Declined
    return _METHODS[method](ufunc, *inputs, **kwargs)


def _wrapping_silently(op: Op | None, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Unlike an operator, a ufunc reports no overflow of integer scalars: it makes them arrays."""
    if op is None or op.signals is not ops.Signals.SCALARS or not errstate.current():
        return inputs
    return tuple([x[...] if type(x) is TensorHandle else x for x in inputs])


def _run_locally(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    name = ufunc.__name__ + (f".{method}" if method != "__call__" else "")
    if getattr(np, ufunc.__name__, None) is ufunc:
        name = f"numpy.{name}"
    elif special.is_special(ufunc):
        name = f"scipy.special.{name}"
    if ufunc in UFUNCS or special.is_special(ufunc):
        name += " with these arguments"
    if method == "at":
        fallback.refuse_output(name)
    return fallback.run_locally(name, getattr(ufunc, method), inputs, kwargs)


def _cast_inputs(ufunc: np.ufunc, inputs: Sequence[Any], signature: Any, casting: Any) -> list[Any]:
    """Casts them for the loop that NumPy would choose."""
    inputs = [
        x if type(x) in (int, float, complex) else creation.as_handle(x, *inputs) for x in inputs
    ]
    given = tuple(x.dtype if isinstance(x, TensorHandle) else type(x) for x in inputs)
    with translating(ufunc.__name__):
        loop = ufunc.resolve_dtypes(
            given + (None,) * ufunc.nout, signature=signature, casting=casting
        )
        return [
            x.astype(dtype, copy=False) if isinstance(x, TensorHandle) else dtype.type(x)
            for x, dtype in zip(inputs, loop, strict=False)
        ]


def _call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Sequence[Any] = (),
    where: Any = True,
    dtype: Any = None,
    signature: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    **attrs: Any,
) -> Any:
    op = UFUNCS.get(ufunc)  # SciPy's have none of their own
    name = op.name if op else ufunc.__name__
    if attrs and (op is None or attrs.keys() - op.keywords):
        raise Declined
    is_plain = where is True and dtype is None and signature is None and not attrs
    if is_plain and _updates_local_array(ufunc, inputs, out):
        with translating(name):
            return fallback.run_on_copies(ufunc, inputs, {"out": out, "casting": casting})
    if dtype is not None:
        signature = (None,) * ufunc.nin + (dtypes.canonical(dtype),) * ufunc.nout
    uncast = inputs
    if signature is not None or casting not in ("same_kind", "unsafe"):
        unset = (None,) * ufunc.nargs
        inputs = tuple(_cast_inputs(ufunc, inputs, signature or unset, casting))
    elif op and _is_update(ufunc, inputs, out) and where is True and casting == "same_kind":
        return updates.combine_in_place(op, *inputs)
    if where is not True:
        where = creation.as_handle(as_mask(where), *inputs, *out)
        inputs = tuple(_harmless_outside(where, x, ufunc) for x in inputs)
    target = find_target((*inputs, *out, where))
    if op is None:
        results = special.call_on(target, name, inputs)
    else:
        results = apply_on(target, op, op.bind(attrs) if attrs else (), inputs)
    if inputs is not uncast and where is True and ufunc.signature is None:
        # NumPy casts as it goes, without copies.
        layouts = [x._spec for x in uncast if isinstance(x, TensorHandle)]
        for result in results:
            views.lay_out(result, specs.iteration_order(result._spec.shape, *layouts))
    if out or where is not True or order != "K":
        results = [
            _write(name, with_order(result, order), output, where, casting)
            for result, output in zip(results, out or [None] * ufunc.nout, strict=True)
        ]
    return results[0] if ufunc.nout == 1 else tuple(results)


def _harmless_outside(mask: TensorHandle, x: Any, ufunc: np.ufunc) -> Any:
    """NumPy skips those elements, so they must neither fail the op nor make a gradient NaN."""
    if type(x) in specs.SCALAR_SPECS or ufunc.signature:
        return x
    x = creation.as_handle(x, mask)
    # A bool takes on any dtype. Only `arctanh` has a pole at 1.
    harmless = np.ones((), x.dtype) if times.is_time(x) else ufunc is not np.arctanh
    return elementwise.where(mask, x, harmless) if x._spec.shape != () else x


def _is_update(ufunc: np.ufunc, inputs: Sequence[Any], out: Sequence[Any]) -> bool:
    """`np.add(x, y, out=x)` needs no temporary."""
    is_own = len(out) == 1 and out[0] is inputs[0] and isinstance(out[0], TensorHandle)
    return is_own and ufunc.signature is None and out[0]._spec.shape != ()


def _updates_local_array(ufunc: np.ufunc, inputs: Sequence[Any], out: Sequence[Any]) -> bool:
    """`local += x` fetches x, which is no larger than the result, and so uploads nothing."""
    if not (len(out) == 1 and out[0] is inputs[0] and type(out[0]) is np.ndarray):
        return False
    local, x = out[0], inputs[-1]
    if ufunc.signature or type(x) is not TensorHandle or not (has_data(x) and x._spec.is_known):
        return False
    return bool(x.nbytes <= local.nbytes)


def _is_alike(a: Spec, b: Spec) -> bool:
    """Whether they are arrays of one shape and dtype, so that a copy has nothing to check."""
    return bool(a.is_known and b.is_known and a.shape and a.shape == b.shape and a.dtype == b.dtype)


def _write(name: str, result: TensorHandle, out: Any, where: Any, casting: Any) -> Any:
    if out is None:  # where NumPy leaves old bytes, these are zeros
        return (
            result
            if where is True
            else elementwise.where(where, result, np.zeros((), result.dtype))
        )
    if where is True and isinstance(out, TensorHandle) and _is_alike(out._spec, result._spec):
        out[...] = result
        return out
    check_is_array(out)
    updates.check_output(name, result, out, casting)
    np.copyto(out, result, "unsafe", where)
    return out


def _reduce(
    ufunc: np.ufunc,
    x: Any,
    axis: Any = 0,
    out: Sequence[Any] = (None,),
    initial: Any = NOT_GIVEN,
    where: Any = True,
    **attrs: Any,
) -> Any:
    if type(axis) is list:
        raise InvalidTypeError("reduce: several axes go in a tuple, not in a list")
    keywords = {
        "axis": lenient_axis(x, axis),
        "initial": None if initial is NOT_GIVEN else initial,
        "where": None if where is True else as_mask(where),
    }
    return _method(ufunc_methods.reduce, ufunc, x, out=out, **keywords, **attrs)


def _method(
    op: Op, ufunc: np.ufunc, *inputs: Any, out: Sequence[Any] = (None,), **attrs: Any
) -> Any:
    if ufunc.signature:
        raise Declined
    if op is not ufunc_methods.reduce and attrs.get("axis", 0) is None and np.ndim(inputs[0]) > 1:
        raise InvalidValueError(f"{op.name} takes one axis, not all of them")
    return apply_into(out[0], op, *inputs, combine=UFUNCS[ufunc].name, **attrs)


def _outer(ufunc: np.ufunc, x1: Any, x2: Any, **kwargs: Any) -> Any:
    if type(x1) is not TensorHandle or type(x2) is not TensorHandle:
        x1, x2 = creation.as_handle(x1, x2), creation.as_handle(x2, x1)
    column = x1[(slice(None),) * x1.ndim + (None,) * x2.ndim or ...]
    if kwargs or ufunc not in _WITH_ONE_RESULT:
        return _call(ufunc, column, x2, **kwargs)
    return apply(UFUNCS[ufunc], column, x2)


def _at(ufunc: np.ufunc, x: TensorHandle, key: Any, operand: Any = 0) -> None:
    gathering.scatter(x, key, operand, UFUNCS[ufunc].name)


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "reduce": _reduce,
    "accumulate": lambda *args, **kwargs: _method(ufunc_methods.accumulate, *args, **kwargs),
    "reduceat": lambda *args, **kwargs: _method(ufunc_methods.reduceat, *args, **kwargs),
    "outer": _outer,
    "at": _at,
}
