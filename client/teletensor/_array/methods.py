"""The handle's methods that are written in terms of the functions on arrays."""

import contextvars
import functools
import inspect
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from teletensor import _modes
from teletensor._array import (
    creation,
    elementwise,
    joining,
    linear_algebra,
    manipulation,
    orders,
    selection,
    sorting,
    statistical,
    windows,
)
from teletensor._array.table import numpy_name
from teletensor._core import sharing
from teletensor._core.values import DeferredView
from teletensor._handles import conversions, views
from teletensor._handles.apply import apply, has_data
from teletensor._handles.handle import TensorHandle, method
from teletensor_protocol import attributes, dtypes, ops, shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, translating

# These methods pass their arguments on to the function, so `help` is to show its parameters.
_function: Any
for _function in (
    *(statistical.all, statistical.any, statistical.argmax, statistical.argmin, statistical.max),
    *(statistical.min, statistical.sum, statistical.prod, statistical.mean, statistical.std),
    *(statistical.var, statistical.cumsum, statistical.cumprod, elementwise.round, joining.repeat),
    *(sorting.argpartition, sorting.numpy_argsort, sorting.searchsorted, selection.take),
    *(linear_algebra.dot, linear_algebra.trace, windows.diagonal),
    *(manipulation.ravel, manipulation.squeeze, manipulation.swapaxes),
):
    vars(TensorHandle)[numpy_name(_function)].__wrapped__ = _function


@method("T")
def _reverse_axes(self: TensorHandle) -> TensorHandle:
    return manipulation.permute_dims(self)


@method("mT")
def _matrix_transpose(self: TensorHandle) -> TensorHandle:
    return manipulation.matrix_transpose(self)


@method("imag")
def _imag(self: TensorHandle) -> TensorHandle:
    spec = self._spec
    if not (spec.is_known and spec.shape and spec.dtype.kind != "c" and has_data(self)):
        return elementwise.imag(self)
    # A debugger reads every property, so the zeros are not made until they are used.
    # They are made where x is, whatever trace or scope is active by then.
    make = functools.partial(contextvars.Context().run, elementwise.imag, self)
    op = ops.elementwise.imag
    zeros = DeferredView(views.result_of(op, spec, ()), op, (), (self,), make)
    return views.read_only(views.deferred(self, zeros), "real numbers have no imaginary part")


@method("transpose")
def _transpose(self: TensorHandle, *axes: Any) -> TensorHandle:
    return manipulation.permute_dims(self, axes[0] if len(axes) == 1 else axes or None)


@method("reshape")
def _reshape(
    self: TensorHandle, *shape: Any, order: str = "C", copy: bool | None = None
) -> TensorHandle:
    if not shape:
        raise InvalidTypeError("reshape: needs a shape")
    return manipulation.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@method("flatten")
def _flatten(self: TensorHandle, order: str = "C") -> TensorHandle:
    return manipulation.reshape(manipulation.in_order(self, order), -1, copy=True)


@method("copy")
def _copy(self: TensorHandle, order: str = "C") -> TensorHandle:
    return orders.copy(self, order)


def _is_served(dtype: Any) -> bool:
    with translating("dtype"):
        return dtypes.is_supported(np.dtype(dtype))


@method("astype")
def _astype(
    self: TensorHandle,
    dtype: DTypeLike,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> TensorHandle:
    if _modes.is_numpy and not _is_served(dtype):
        local: Any = self._fetch()[() if views.is_scalar(self) else ...]
        return local.astype(dtype, order, casting)  # type: ignore[no-any-return]
    if casting != "unsafe" and not np.can_cast(self.dtype, dtypes.canonical(dtype), casting):
        raise InvalidTypeError(f"cannot cast from {self.dtype} to {dtype} by the rule {casting!r}")
    if order in ("A", "a"):
        order = "F" if self.flags.f_contiguous else "C"
    return orders.with_order(elementwise.astype(self, dtype, copy=copy), order)


@method("view")
def _view(self: TensorHandle, dtype: Any = None, type: Any = None) -> Any:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if type is not None and not issubclass(np.ndarray, type):
        return conversions.local_view(
            self, lambda x: x.view(x.dtype if dtype is None else dtype, type)
        )
    if _modes.is_numpy and dtype is not None and not _is_served(dtype):
        return conversions.local_view(self, lambda x: x.view(dtype))
    if dtype is None or (wanted := elementwise.native(dtype)) == self.dtype:
        return self[...]
    op, attrs = ops.elementwise.reinterpret, (("dtype", wanted),)
    if views.infer_shape(self) and wanted.itemsize != self.itemsize and self.ndim and self.size:
        has_gaps = self.shape[-1] > 1 and self.strides[-1] != self.itemsize
        if has_gaps:
            raise InvalidValueError("a dtype of another size needs a last axis without gaps")
    spec = views.result_of(op, self._spec, attrs)
    return views.deferred(self, DeferredView(spec, op, attrs, (self,), None))


@method("byteswap")
def _byteswap(self: TensorHandle, inplace: bool = False) -> Any:
    swapped = apply(ops.elementwise.byteswap, self)
    return self._become(swapped) if inplace else swapped


@method("resize")
def _resize(self: TensorHandle, *shape: Any, refcheck: bool = True) -> None:
    if not shape or shape[0] is None:
        return
    dims = attributes.as_ints(shape[0] if len(shape) == 1 else shape)
    shapes.check(dims)
    if not (self.flags.c_contiguous or self.flags.f_contiguous):
        raise InvalidValueError("cannot resize an array that has gaps")
    order = "F" if orders.is_column_major("A", self) else "C"
    if math.prod(dims) == self.size:
        self._rebind(self.reshape(dims, order=order))
        return
    if not self.flags.owndata:
        raise InvalidValueError("cannot resize this array: it does not own its data")
    if type(self) is TensorHandle and sharing.is_contended(self._cell):
        raise InvalidValueError(
            "a named array cannot be resized in place: give the name np.resize(x, shape)"
        )
    self._rebind(self)  # drops what was read ahead, which refers to the cell
    if refcheck and sys.getrefcount(self._cell) > 2:  # this handle's, and the argument
        raise InvalidValueError(
            "cannot resize an array that has views: use np.resize, or refcheck=False"
        )
    resized = orders.with_order(creation.zeros(dims, self.dtype, device=self.device), order)
    kept = min(resized.size, self.size)
    resized.ravel(order)[:kept] = self.ravel(order)[:kept]
    self._rebind(resized)
