"""The ndarray's methods, on a handle. Most are NumPy's function of the same name."""

from __future__ import annotations

import contextvars
import functools
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from teletensor._core.values import DeferredView
from teletensor_protocol import attributes, dtypes, ops, shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from teletensor._handles.handle import TensorHandle


def _like(function: Callable[..., Any]) -> Callable[..., TensorHandle]:
    def method(self: Any, *args: Any, **kwargs: Any) -> TensorHandle:
        return _numpy.call_function(function, (self, *args), kwargs)  # type: ignore[no-any-return]

    method.__name__ = method.__qualname__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}` of this array."
    return method


def _of_scalars(name: str, doc: str) -> property:
    """An attribute that a handle has only where NumPy's scalar of its dtype would have it."""

    def get(self: Any) -> Any:
        dtype = self._spec.dtype
        if not (views.is_scalar(self) and dtype is not None and hasattr(dtype.type, name)):
            raise AttributeError(f"an array of {self._spec.describe()} has no attribute {name!r}")
        if name in ("numerator", "denominator"):
            return self if name == "numerator" else 1
        return lambda: self._convert(lambda array: getattr(array[()], name)())

    return property(get, doc=doc)


class Methods:
    __slots__ = ()

    all = _like(np.all)
    any = _like(np.any)
    argmax = _like(np.argmax)
    argmin = _like(np.argmin)
    argpartition = _like(np.argpartition)
    argsort = _like(np.argsort)
    cumprod = _like(np.cumprod)
    cumsum = _like(np.cumsum)
    diagonal = _like(np.diagonal)
    dot = _like(np.dot)
    max = _like(np.max)
    mean = _like(np.mean)
    min = _like(np.min)
    prod = _like(np.prod)
    ravel = _like(np.ravel)
    repeat = _like(np.repeat)
    round = _like(np.round)
    searchsorted = _like(np.searchsorted)
    squeeze = _like(np.squeeze)
    std = _like(np.std)
    sum = _like(np.sum)
    swapaxes = _like(np.swapaxes)
    take = _like(np.take)
    trace = _like(np.trace)
    var = _like(np.var)

    def nonzero(self: Any) -> tuple[TensorHandle, ...]:
        """As `numpy.nonzero` of this array."""
        return np.nonzero(self)  # type: ignore[return-value]

    def choose(self: Any, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
        """As `numpy.choose` of this array."""
        return np.choose(self, choices[0] if len(choices) == 1 else choices, out, mode)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        """As `numpy.clip` of this array."""
        return np.clip(self, min, max, out, **kwargs)

    def compress(self: Any, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        """As `numpy.compress` of this array."""
        return np.compress(condition, self, axis, out)

    def conj(self: Any) -> Any:
        """The complex conjugate, or this array itself if it is real."""
        return np.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    # ---- Views and copies

    @property
    def T(self) -> TensorHandle:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self: Any) -> TensorHandle:
        """A view with the last two axes swapped."""
        return manipulation.matrix_transpose(self)

    @property
    def real(self: Any) -> TensorHandle:
        """The real parts, as a view."""
        return elementwise.real(self)

    @real.setter
    def real(self: Any, values: Any) -> None:
        elementwise.real(self)[...] = values

    @property
    def imag(self: Any) -> TensorHandle:
        """The imaginary parts: a view, or read-only zeros if the array is real."""
        spec = self._spec
        if not (
            spec.is_known and spec.shape and spec.dtype.kind != "c" and dispatch.has_data(self)
        ):
            return elementwise.imag(self)
        # A debugger reads every property, so the zeros are not made until they are used.
        # They are made where x is, whatever trace or scope is active by then.
        make = functools.partial(contextvars.Context().run, elementwise.imag, self)
        op = ops.elementwise.imag
        zeros = DeferredView(views.result_of(op, spec, ()), op, (), (self,), make)
        return views.read_only(views.pending(self, zeros), "real numbers have no imaginary part")

    @imag.setter
    def imag(self: Any, values: Any) -> None:
        if self.dtype.kind != "c":
            raise InvalidTypeError("the array has no imaginary part to set")
        elementwise.imag(self)[...] = values

    @property
    def flat(self: Any) -> Flat:
        """The elements in row-major order, to index, assign to or iterate over."""
        return Flat(self)

    @flat.setter
    def flat(self: Any, values: Any) -> None:
        self.flat[:] = values

    @property
    def flags(self: Any) -> Flags:
        """NumPy's flags, of which `writeable` can be set."""
        return Flags(self)

    def setflags(self, write: bool | None = None) -> None:
        """Makes this handle read-only, or writable again."""
        if write is not None:
            self.flags.writeable = write

    def transpose(self: Any, *axes: Any) -> TensorHandle:
        """A view with the axes in the given order, or reversed."""
        return manipulation.permute_dims(self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> TensorHandle:
        """The array in another shape: a view where one is possible."""
        if not shape:
            raise InvalidTypeError("reshape: needs a shape")
        dims = attributes.as_ints(shape[0] if len(shape) == 1 else shape)
        if manipulation.is_column_major(order, self):
            return manipulation.reshape(self.T, dims[::-1], copy=copy).T
        return manipulation.reshape(self, dims, copy=copy)

    def flatten(self: Any, order: str = "C") -> TensorHandle:
        """A copy with one dimension."""
        return manipulation.reshape(manipulation.in_order(self, order), -1, copy=True)

    def copy(self: Any, order: str = "C") -> TensorHandle:
        """A copy, on the server."""
        return manipulation.copy(self, order)

    def astype(
        self: Any,
        dtype: DTypeLike,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> TensorHandle:
        """The array, cast to `dtype`. With `copy=False` it is itself if no cast is needed."""
        if casting != "unsafe" and not np.can_cast(self.dtype, dtypes.canonical(dtype), casting):
            raise InvalidTypeError(
                f"cannot cast from {self.dtype} to {dtype} by the rule {casting!r}"
            )
        if order in ("A", "a"):
            order = "F" if self.flags.f_contiguous else "C"
        return manipulation.with_order(elementwise.astype(self, dtype, copy=copy), order)

    def view(self: Any, dtype: DTypeLike | None = None) -> TensorHandle:
        """The same data. As another dtype it follows updates, but cannot be written."""
        if dtype is None or (wanted := elementwise.native(dtype)) == self.dtype:
            return self[...]  # type: ignore[no-any-return]
        op, attrs = ops.elementwise.reinterpret, (("dtype", wanted),)
        if views.infer_shape(self) and wanted.itemsize != self.itemsize and self.ndim and self.size:
            has_gaps = self.shape[-1] > 1 and self.strides[-1] != self.itemsize
            if has_gaps:
                raise InvalidValueError("a dtype of another size needs a last axis without gaps")
        spec = views.result_of(op, self._spec, attrs)
        return views.pending(self, DeferredView(spec, op, attrs, (self,), None))

    def byteswap(self: Any, inplace: bool = False) -> Any:
        """The array with the bytes of each element reversed."""
        swapped = dispatch.apply(ops.elementwise.byteswap, self)
        return self._become(swapped) if inplace else swapped

    # ---- Changes in place

    def _become(self: Any, values: Any) -> Any:
        self[...] = values
        return self

    def fill(self, value: Any) -> None:
        """Sets every element to one number."""
        if np.ndim(value):
            raise InvalidValueError("fill: the value must be one number")
        self._become(value)

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sorts in place."""
        self._become(np.sort(self, attributes.as_int(axis), *args, **kwargs))

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Partitions in place."""
        self._become(np.partition(self, kth, attributes.as_int(axis), *args, **kwargs))

    def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
        """Writes values at positions in the flattened array."""
        np.put(self, indices, values, mode)

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        """Cuts the array short or fills it up with zeros."""
        if not shape or shape[0] is None:
            return
        dims = attributes.as_ints(shape[0] if len(shape) == 1 else shape)
        shapes.check(dims)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise InvalidValueError("cannot resize an array that has gaps")
        order = "F" if manipulation.is_column_major("A", self) else "C"
        if math.prod(dims) == self.size:
            self._rebind(self.reshape(dims, order=order))
            return
        if not self.flags.owndata:
            raise InvalidValueError("cannot resize this array: it does not own its data")
        if type(self) is handle.TensorHandle and sharing.is_contended(self._cell):
            raise InvalidValueError(
                "a named array cannot be resized in place: give the name np.resize(x, shape)"
            )
        self._rebind(self)  # drops what was read ahead, which refers to the cell
        if refcheck and sys.getrefcount(self._cell) > 2:  # this handle's, and the argument
            raise InvalidValueError(
                "cannot resize an array that has views: use np.resize, or refcheck=False"
            )
        resized = manipulation.with_order(
            creation.zeros(dims, self.dtype, device=self.device), order
        )
        kept = min(resized.size, self.size)
        resized.ravel(order)[:kept] = self.ravel(order)[:kept]
        self._rebind(resized)

    # ---- As on NumPy's scalars

    as_integer_ratio = _of_scalars("as_integer_ratio", "A float scalar's method. It waits.")
    bit_count = _of_scalars("bit_count", "An integer scalar's method. It waits.")
    hex = _of_scalars("hex", "A float64 scalar's method. It waits.")
    is_integer = _of_scalars("is_integer", "A real scalar's method. It waits.")
    numerator = _of_scalars("numerator", "An integer scalar itself.")
    denominator = _of_scalars("denominator", "1, for an integer scalar.")

    def __floor__(self: Any) -> int:
        return int(self._convert(lambda array: math.floor(array[()])))

    def __ceil__(self: Any) -> int:
        return int(self._convert(lambda array: math.ceil(array[()])))

    # ---- These copy the value back

    def to_numpy(self: Any) -> dtypes.Array:
        """A read-only copy, under the name that matplotlib and xarray look for."""
        return conversions.to_numpy(self)

    def tolist(self: Any) -> Any:
        """Copies the value back, as nested lists."""
        return conversions.fetch(self).tolist()

    def tobytes(self: Any, order: str = "C") -> bytes:
        """Copies the value back, as raw bytes."""
        return conversions.fetch(self).tobytes(order)  # type: ignore[arg-type]

    def tofile(self: Any, fid: Any, sep: str = "", format: str = "%s") -> None:
        """Copies the value back, into a local file. `tt.save` writes one on the server."""
        conversions.fetch(self).tofile(fid, sep, format)

    def dump(self: Any, file: Any) -> None:
        """Copies the value back, and pickles it into a local file."""
        conversions.fetch(self).dump(file)

    def dumps(self: Any) -> bytes:
        """Copies the value back, as a pickled NumPy array."""
        return conversions.fetch(self).dumps()


# The handle is built on this class, and the other modules on the handle.
from teletensor._handles import handle  # noqa: E402

# isort: split
from teletensor import _numpy  # noqa: E402
from teletensor._array import creation, elementwise, manipulation  # noqa: E402
from teletensor._core import dispatch, sharing  # noqa: E402
from teletensor._handles import conversions, views  # noqa: E402
from teletensor._handles.flat import Flags, Flat  # noqa: E402
