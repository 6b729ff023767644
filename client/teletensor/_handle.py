"""The handle: an ndarray's interface on an array that is somewhere else."""

from __future__ import annotations

import html
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from teletensor._device import Device, check_exists, device_of
from teletensor._values import Cell, View
from teletensor_protocol import attributes, devices, ops, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, translating
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import elementwise as ufuncs
from teletensor_protocol.specs import Spec

Axes = int | tuple[int, ...] | None
_Binary = Callable[["TensorHandle", Any], "TensorHandle"]
_LOCAL_OPERANDS = (float, int, np.ndarray, np.generic, complex, list, tuple, range)


def _is_operand(other: object) -> bool:
    if type(other) is TensorHandle or isinstance(other, _LOCAL_OPERANDS):
        return True
    return hasattr(other, "__array__") and getattr(other, "__array_ufunc__", True) is not None


def _binary(op: Op) -> _Binary:
    return lambda x, other: _dispatch.apply(op, x, other) if _is_operand(other) else NotImplemented


def _equality(op: Op) -> _Binary:
    def compare(x: TensorHandle, other: Any) -> TensorHandle:
        # No number equals None or a string, and none equals NaN.
        return _binary(op)(x, math.nan if other is None or isinstance(other, str) else other)

    return compare


def _arithmetic(op: Op) -> tuple[_Binary, _Binary, _Binary]:
    """An operator, its reflection and its in-place form."""

    def reflected(x: TensorHandle, other: Any) -> TensorHandle:
        return _dispatch.apply(op, other, x) if _is_operand(other) else NotImplemented

    def in_place(x: TensorHandle, other: Any) -> TensorHandle:
        return _views.combine_in_place(op, x, other) if _is_operand(other) else NotImplemented

    return _binary(op), reflected, in_place


class TensorHandle:
    """An array on a server. Ops on it return at once; `resolve()` copies its value back.

    Handles come from `tt.asarray`, the creation functions and ops, not from this class.
    """

    __slots__ = ("__weakref__", "_cell", "_read_only", "_view")
    __module__ = "teletensor"
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, cell: Cell, view: View | None = None, read_only: str = "") -> None:
        self._cell = cell
        self._view = view  # None is the whole value
        self._read_only = read_only  # the reason

    # ---- Known without asking the server

    @property
    def _spec(self) -> Spec:
        return self._cell.value.spec if self._view is None else self._view.spec

    @property
    def dtype(self) -> DType:
        return self._spec.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> Ints:
        """In a function's definition, a dimension or the whole shape can be None."""
        return self._spec.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        if self._spec.shape is None:
            raise InvalidValueError("the rank is unknown: give the parameter a shape")
        return len(self.shape)

    @property
    def size(self) -> int:
        if self._spec.strides is None:
            raise InvalidValueError(f"the size of shape {self.shape} is unknown")
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        """The device's name, such as "cpu:0". As `device=` it selects the context too."""
        return device_of(self._cell.value.owner)

    @property
    def device_id(self) -> int:
        return devices.parse(self.device).number or 0

    def to_device(self, device: str, /, *, stream: None = None) -> TensorHandle:
        """The array on another device of the same context, or itself if it is already there."""
        owner = self._cell.value.owner
        if isinstance(device, Device) and device.target is not owner:
            return TensorHandle(Cell(device.target.adopt(self._cell)), self._view)
        check_exists(device, owner)
        return self

    def __len__(self) -> int:
        if not self.ndim or self._spec.shape[0] is None:
            raise InvalidTypeError(f"len() of an array of shape {self.shape}")
        return self.shape[0]

    def __repr__(self) -> str:
        return f'TensorHandle(shape={self.shape}, dtype={self.dtype}, device="{self.device}")'

    def _repr_html_(self) -> str:
        return f"<code>{html.escape(repr(self))}</code>"

    # ---- Reading, which waits

    def resolve(self) -> Array:
        """Copies the value back, as a writable NumPy array of the caller's own."""
        attachment = _reading.attachment_of(self)
        return attachment.resolve([_dispatch.read(self, attachment)])[0]

    def status(self) -> _reading.Status:
        """Waits for the value, and says whether it could be computed. Nothing is downloaded."""
        return _reading.Status(_reading.summarize(self)[1])

    def summarize_value(self) -> str:
        """The values as NumPy prints them. The server makes the text, so it stays short."""
        text, error = _reading.summarize(self)
        if error is not None:
            raise error
        return text

    def debug_string(self) -> str:
        """The first values, shape, dtype and device. It never raises."""
        return _reading.debug_string(self)

    def recover(self) -> TensorHandle:
        """After a failed update, gives this handle and its views their last good value back."""
        _reading.attachment_of(self).recover(self._cell)
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidValueError("a remote array cannot become a local one without a copy")
        return np.asarray(self.resolve(), dtype)

    def _convert(self, convert: Callable[[Array], Any], *, any_rank: bool = False) -> Any:
        _reading.attachment_of(self)
        if self.size != 1 or (self.ndim and not any_rank):  # refused before anything moves
            error = InvalidValueError if any_rank else InvalidTypeError
            raise error(
                f"an array of shape {self.shape} is not one number; its truth value is "
                "ambiguous too. Index it, or use any() or all()"
            )
        array = self.resolve()
        with translating("conversion"):
            return convert(array)

    def __bool__(self) -> bool:
        return bool(self._convert(bool, any_rank=True))

    def __int__(self) -> int:
        return int(self._convert(int))

    def __float__(self) -> float:
        return float(self._convert(float))

    def __complex__(self) -> complex:
        return complex(self._convert(complex))

    def __index__(self) -> int:
        if self._spec.dtype is not None and self.dtype.kind not in "iu":
            raise InvalidTypeError(f"an array of {self.dtype} cannot be used as an integer")
        return int(self._convert(operator.index))

    def __format__(self, format_spec: str) -> str:
        return str(self._convert(lambda a: format(a, format_spec))) if format_spec else repr(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        """As for NumPy's scalars: an int, or with `ndigits` the same kind of number."""
        return self._convert(lambda a: round(a.item())) if ndigits is None else self.round(ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def item(self) -> Any:
        return self._convert(np.ndarray.item, any_rank=True)

    def tolist(self) -> Any:
        return self.resolve().tolist()

    def __contains__(self, value: Any) -> bool:
        return _is_operand(value) and bool((self == value).any())

    # ---- Indexing, views and copies

    def __getitem__(self, key: Any) -> TensorHandle:
        return _views.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _views.setitem(self, key, value)

    def __iter__(self) -> Iterator[TensorHandle]:
        return map(self.__getitem__, range(len(self)))

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise InvalidValueError("fill: the value must be one number")
        self[...] = value

    @property
    def T(self) -> TensorHandle:
        return self.transpose()

    @property
    def mT(self) -> TensorHandle:
        return manipulation.matrix_transpose(self)

    @property
    def real(self) -> TensorHandle:
        return elementwise.real(self)

    @property
    def imag(self) -> TensorHandle:
        return elementwise.imag(self)

    def transpose(self, *axes: Any) -> TensorHandle:
        return manipulation.permute_dims(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> TensorHandle:
        return manipulation.swapaxes(self, axis1, axis2)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> TensorHandle:
        if not shape:
            raise InvalidTypeError("reshape: needs a shape")
        dims = attributes.as_ints(shape[0] if len(shape) == 1 else shape)
        if manipulation.is_column_major(order):
            return manipulation.reshape(self.T, dims[::-1], copy=copy).T
        return manipulation.reshape(self, dims, copy=copy)

    def ravel(self, order: str = "C") -> TensorHandle:
        return manipulation.ravel(self.T if manipulation.is_column_major(order) else self)

    def flatten(self, order: str = "C") -> TensorHandle:
        return self.reshape(-1, order=order, copy=True)

    def squeeze(self, axis: Axes = None) -> TensorHandle:
        return manipulation.squeeze(self, axis)

    def copy(self, order: str = "C") -> TensorHandle:
        return manipulation.copy(self, order)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> TensorHandle:
        return elementwise.astype(self, dtype, copy=copy)

    def __copy__(self) -> TensorHandle:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> TensorHandle:
        return self.copy("K")

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a handle cannot be pickled: pickle x.resolve() instead")

    # ---- Arithmetic

    __add__, __radd__, __iadd__ = _arithmetic(ufuncs.add)
    __sub__, __rsub__, __isub__ = _arithmetic(ufuncs.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(ufuncs.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(ufuncs.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(ufuncs.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(ufuncs.remainder)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(ops.linear_algebra.matmul)
    __and__, __rand__, __iand__ = _arithmetic(ufuncs.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(ufuncs.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(ufuncs.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(ufuncs.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(ufuncs.bitwise_right_shift)
    _power, __rpow__, _power_in_place = _arithmetic(ufuncs.pow)
    __eq__ = _equality(ufuncs.equal)  # type: ignore[assignment]
    __ne__ = _equality(ufuncs.not_equal)  # type: ignore[assignment]
    __lt__ = _binary(ufuncs.less)
    __le__ = _binary(ufuncs.less_equal)
    __gt__ = _binary(ufuncs.greater)
    __ge__ = _binary(ufuncs.greater_equal)

    def _power_shortcut(self, exponent: Any) -> Op | None:
        """NumPy's `**` runs these in place of `power`, and they differ at -0.0 and infinity."""
        spec = self._spec
        if spec.form != specs.ARRAY or spec.dtype is None:
            return None
        if type(exponent) is int and exponent == 2:
            return ufuncs.square
        if spec.dtype.kind in "fc" and type(exponent) in (int, float):
            shortcuts = {(int, -1): ufuncs.reciprocal, (float, 0.5): ufuncs.sqrt}
            return shortcuts.get((type(exponent), exponent))
        return None

    def __pow__(self, exponent: Any) -> TensorHandle:
        shortcut = self._power_shortcut(exponent)
        return _dispatch.apply(shortcut, self) if shortcut else self._power(exponent)

    def __ipow__(self, exponent: Any) -> TensorHandle:
        shortcut = self._power_shortcut(exponent)
        if shortcut is None or self.dtype.kind not in "fc":
            return self._power_in_place(exponent)
        self[...] = _dispatch.apply(shortcut, self)
        return self

    def __divmod__(self, other: Any) -> tuple[TensorHandle, TensorHandle]:
        return elementwise.divmod(self, other) if _is_operand(other) else NotImplemented

    def __rdivmod__(self, other: Any) -> tuple[TensorHandle, TensorHandle]:
        return elementwise.divmod(other, self) if _is_operand(other) else NotImplemented

    def __neg__(self) -> TensorHandle:
        return _dispatch.apply(ufuncs.negative, self)

    def __pos__(self) -> TensorHandle:
        return _dispatch.apply(ufuncs.positive, self)

    def __abs__(self) -> TensorHandle:
        return _dispatch.apply(ufuncs.abs, self)

    def __invert__(self) -> TensorHandle:
        return _dispatch.apply(ufuncs.bitwise_invert, self)

    def clip(self, min: Any = None, max: Any = None) -> TensorHandle:
        return elementwise.clip(self, min, max)

    def round(self, decimals: int = 0) -> TensorHandle:
        return elementwise.round(self, decimals)

    def conj(self) -> TensorHandle:
        return elementwise.conj(self) if self.dtype.kind == "c" else self

    def dot(self, b: Any) -> TensorHandle:
        return linear_algebra.dot(self, b)

    # ---- Reductions

    def sum(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> TensorHandle:
        return statistical.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> TensorHandle:
        return statistical.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> TensorHandle:
        return statistical.mean(self, axis, dtype=dtype, keepdims=keepdims)

    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> TensorHandle:
        return statistical.var(self, axis, dtype=dtype, correction=ddof, keepdims=keepdims)

    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> TensorHandle:
        return statistical.std(self, axis, dtype=dtype, correction=ddof, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
        return statistical.min(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
        return statistical.max(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
        return statistical.all(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
        return statistical.any(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> TensorHandle:
        return statistical.argmin(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> TensorHandle:
        return statistical.argmax(self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> TensorHandle:
        return _dispatch.apply(ops.statistical.cumsum, self, axis=axis, dtype=dtype)

    # ---- NumPy's own functions. Without these two they would download the array.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _numpy.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        return _numpy.call_function(function, args, kwargs)


# These modules are written in terms of the class, and its methods in terms of them.
from teletensor import _dispatch, _numpy, _reading, _views  # noqa: E402
from teletensor._array import elementwise, linear_algebra, manipulation, statistical  # noqa: E402
