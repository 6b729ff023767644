"""Fits a gradient to the shape and dtype of its array, even where those are not known yet."""

from typing import Any

from teletensor._array import creation, manipulation
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops, shapes
from teletensor_protocol.specs import Spec


def is_inexact(spec: Spec) -> bool:
    """Whether a gradient can pass through it. An unknown dtype may turn out to be a float."""
    return spec.dtype is None or spec.dtype.kind in "fc"


def conj(x: Any) -> Any:
    """Costs no op for real numbers."""
    if not isinstance(x, TensorHandle):
        return x.conjugate()
    is_real = x._spec.dtype is not None and x.dtype.kind != "c"
    return x if is_real else apply(ops.elementwise.conj, x)


def reshape_like(g: TensorHandle, x: TensorHandle) -> TensorHandle:
    shape = shapes.known(x._spec.shape)
    if shape is None:
        return apply(ops.manipulation.reshape_like, g, x)
    return manipulation.reshape(g, shape, copy=None if g._spec.is_known else True)


def broadcast_like(g: TensorHandle, x: TensorHandle) -> TensorHandle:
    shape = shapes.known(x._spec.shape)
    if shape is None:
        return creation.full_like(x, g, g._spec.dtype)
    return g if g._spec.shape == shape else manipulation.broadcast_to(g, shape)


def sum_like(g: TensorHandle, x: TensorHandle) -> TensorHandle:
    """g with x's shape and dtype: summed where x was broadcast, and repeated where g is."""
    given, wanted = g._spec, x._spec
    if not wanted.is_known:
        return apply(ops.manipulation.sum_like, g, x)
    if not given.is_known:  # x itself may have no data
        blank = manipulation.broadcast_to(creation.zeros((), x.dtype, device=g.device), x.shape)
        return apply(ops.manipulation.sum_like, g, blank)
    if given.dtype.kind == "c" and wanted.dtype.kind != "c":
        g = apply(ops.elementwise.real, g)
    if given.shape != wanted.shape:
        whole = manipulation.broadcast_shapes(given.shape, wanted.shape)
        g = g if given.shape == whole else manipulation.broadcast_to(g, whole)
        if axes := shapes.broadcast_axes(wanted.shape, whole):
            keepdims = axes[-1] >= len(whole) - len(wanted.shape)
            dtype = "float32" if g.dtype == "float16" else None  # which would stop at 2048
            g = apply(ops.statistical.sum, g, axis=axes, keepdims=keepdims, dtype=dtype)
            g = manipulation.reshape(g, wanted.shape)
    return g.astype(wanted.dtype, copy=False)
