"""`out=`, which may be a local array, and `where=`."""

from typing import Any

import numpy as np

from teletensor._array import creation
from teletensor._core import dispatch
from teletensor._core.attributes import bind
from teletensor._core.operands import specs_of
from teletensor._core.values import Cell
from teletensor._handles import views
from teletensor._handles.apply import apply, find_target, is_remote, read, to_operands
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, ops, shapes, specs
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import Op
from teletensor_protocol.specs import Spec


def check_is_array(out: Any) -> None:
    if not isinstance(out, TensorHandle | np.ndarray):
        raise InvalidTypeError(f"`out` must be an array, not a {type(out).__name__}")
    if isinstance(out, TensorHandle) and views.is_scalar(out):
        raise InvalidTypeError(
            "`out` must be an array, not a scalar: for an element, use x[i, ...]"
        )


def as_mask(where: Any) -> Any:
    """For `where=`. NumPy converts numbers and lists, but an array must hold bools."""
    if isinstance(where, TensorHandle | np.ndarray):
        if where.dtype != dtypes.BOOL:
            raise InvalidTypeError(f"`where` must be an array of bools, not of {where.dtype}")
        return where
    return creation.asarray(where, bool) if is_remote(where) else np.asarray(where, bool)


def one_or_tuple(results: list[TensorHandle]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def into(out: Any, result: TensorHandle) -> TensorHandle:
    """Honours `out=` where NumPy only copies its result there."""
    if out is None:
        return result
    check_is_array(out)
    if not shapes.compatible(result._spec.shape, out.shape):
        raise InvalidValueError(f"`out` has shape {out.shape}, and the result {result.shape}")
    np.copyto(out, result, "unsafe")
    return out  # type: ignore[no-any-return]


def apply_into(out: Any, op: Op, /, *inputs: Any, **keywords: Any) -> TensorHandle:
    """Honours `out=` where NumPy computes in it, as a reduction does."""
    if out is None:
        return apply(op, *inputs, **keywords)
    check_is_array(out)
    inputs = op.line_up(inputs, keywords)
    attrs, target = bind(op, keywords), find_target((*inputs, out))
    operands = to_operands(op, inputs, target)
    given = out._spec if isinstance(out, TensorHandle) else specs.spec_of(out, out.dtype)
    if _changes_result(op, given, op.infer(specs_of(operands), attrs)[0]):
        options = {"axes" if key == "axis" and type(x) is tuple else key: x for key, x in attrs}
        op, attrs = (
            ops.outputs.with_out,
            ops.outputs.with_out.bind({**options, "function": op.name}),
        )
        if not isinstance(out, TensorHandle):  # its elements need not travel
            like = ops.creation.zeros.bind(
                {"shape": out.shape, "dtype": out.dtype, "order": given.order}
            )
            operands[:0] = dispatch.dispatch(target, ops.creation.zeros, like, ())
        else:
            operands.insert(0, read(out, target))
    [value] = dispatch.dispatch(target, op, attrs, operands)
    del operands  # or the update would have to copy `out`
    return into(out, TensorHandle(Cell(value)))


def _changes_result(op: Op, out: Spec, result: Spec) -> bool:
    """Otherwise the plain op will do, which fuses and has kernels on every back end."""
    if out.dtype is None or result.dtype is None or out.dtype != result.dtype:
        return True
    if op.name.endswith("std") and out.dtype.kind not in "fc":  # its square root is refused
        return True
    if out.dtype == np.float16:  # a mean is summed in float32, unless the sum goes into `out`
        return True
    # A reduction's terms are added in an order that the layout of `out` has a say in.
    is_reduction = "where" in op.keywords or op is ops.linear_algebra.einsum
    return is_reduction and out.dtype.kind in "fc" and out.is_known and out.order != result.order
