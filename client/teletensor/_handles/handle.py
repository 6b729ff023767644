"""The handle: an ndarray's interface on an array that is somewhere else.

All of its methods are declared here. One with no body is written in terms of the class, in a module
above this one that installs it with `@method`.
"""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

import enum
import gc
import math
import operator
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from teletensor import _modes
from teletensor._core.device import Device, device_of
from teletensor._core.device_target import DeviceTarget
from teletensor._core.dispatch import active_trace
from teletensor._core.operands import Window
from teletensor._core.values import Cell, DeferredView, View
from teletensor._handles.flat import Flags, Flat
from teletensor._handles.status import Status
from teletensor._workarounds import inspectors, libraries
from teletensor_protocol import attributes, devices, dtypes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    StateError,
    quote,
    translating,
)
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec

F = TypeVar("F", bound=Callable[..., Any])
Axes = int | tuple[int, ...] | None
ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_AT_RUN_TIME = "np.size(x, axis) gives it as a handle"


class _DLPackDevice(enum.IntEnum):
    CPU = 1


def _like(function: Callable[..., Any]) -> Callable[..., TensorHandle]:
    def call(self: Any, *args: Any, **kwargs: Any) -> TensorHandle:
        return self.__array_function__(function, (), (self, *args), kwargs)  # type: ignore[no-any-return]

    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = f"As `numpy.{function.__name__}` of this array."
    return call


def _of_scalars(name: str, doc: str) -> property:
    """An attribute that a handle has only where NumPy's scalar of its dtype would have it."""

    def get(self: Any) -> Any:
        dtype, is_scalar = self._spec.dtype, self._spec.form == specs.NUMPY_SCALAR
        if not (is_scalar and dtype is not None and hasattr(dtype.type, name)):
            raise AttributeError(f"an array of {self._spec.describe()} has no attribute {name!r}")
        if name in ("numerator", "denominator"):
            return self if name == "numerator" else 1
        return lambda: self._convert(lambda array: getattr(array[()], name)())

    return property(get, doc=doc)


class TensorHandle(Window):
    """An array on a server. Ops on it return at once; `resolve()` copies its value back.

    Handles come from `tt.asarray`, the creation functions and ops, not from this class.
    """

    __slots__ = ("__weakref__", "_ahead", "_read_only")
    __module__ = "teletensor"

    def __init__(
        self, cell: Cell, view: View | DeferredView | None = None, read_only: str = ""
    ) -> None:
        self._cell = cell
        self._view = view
        self._read_only = read_only  # the reason
        self._ahead: Callable[[], Any] | None = None  # gives a local copy, or None

    def _viewed_cell(self) -> Cell:
        """The cell that a view of this handle is on."""
        is_scalar = self._spec.form == specs.NUMPY_SCALAR  # it shares its data with nothing
        return Cell(self._cell.value) if is_scalar else self._cell

    # ---- Known without asking the server, unless they depend on data

    @property
    def _spec(self) -> Spec:
        return self._cell.value.spec if self._view is None else self._view.spec

    def _infer_shape(self) -> bool:
        """Waits to learn where its elements lie, and says whether that can be known."""

    def _known_spec(self) -> Spec:
        """With its strides. It waits only if those depend on data."""

    @property
    def dtype(self) -> DType:
        """One of NumPy's dtype objects."""
        if self._spec.dtype is None:
            self._infer_shape()
        return self._spec.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> Ints:
        """The axes' lengths. In a function's definition or on a parallel device one can be None."""
        spec = self._spec
        if spec.strides is None and (spec.shape is None or None in spec.shape):
            self._infer_shape()
            spec = self._spec
        return spec.shape  # type: ignore[no-any-return]

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._rebind(self.reshape(shape, copy=False))

    def _rebind(self, other: TensorHandle) -> None:
        self._cell, self._view, self._ahead = other._cell, other._view, None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        shape = self._spec.shape
        if shape is None and (shape := self.shape) is None:
            raise InvalidValueError("the rank is unknown: give the parameter a shape")
        return len(shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        shape: Any = self.shape
        if shape is None or None in shape:
            raise InvalidValueError(f"the size of shape {shape} is unknown: {_AT_RUN_TIME}")
        return math.prod(shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return self.size * self.itemsize

    @property
    def strides(self) -> Ints:
        """The steps along the axes, in bytes, as NumPy's would be."""
        spec = self._known_spec()
        is_part = isinstance(self._view, View) and self._view.part is not None
        return tuple(stride * self.itemsize * (1 + is_part) for stride in spec.strides)

    @property
    def base(self) -> TensorHandle | None:
        """The whole array that this is a view of, or None."""
        if self._view is None:
            return None
        # For `view.base is x`. A reference from every cell to its handle would slow every op.
        others = gc.get_referrers(self._cell) if _modes.is_numpy else ()
        wholes = (x for x in others if type(x) is TensorHandle and x._view is None)
        return next(wholes, TensorHandle(self._cell))

    @property
    def device(self) -> Device:
        """The device's name, such as "cpu:0". As `device=` it selects the context too."""
        return device_of(active_trace.get() or self._cell.value.owner)

    @property
    def device_id(self) -> int:
        """The device's number, such as 1 for "cpu:1"."""
        return devices.parse(self.device).number or 0

    def to_device(self, device: str, /, *, stream: None = None) -> TensorHandle:
        """The array on another device of the same context, or itself if it is already there."""

    def __len__(self) -> int:
        """The length of the first axis."""
        length: Any = self._spec.shape[0] if self.ndim else None
        if length is None and (not self.ndim or (length := self.shape[0]) is None):
            hint = f": {_AT_RUN_TIME}" if self.ndim else ""
            raise InvalidTypeError(f"len() of an array of shape {self.shape}{hint}")
        return int(length)

    # ---- Display, which starts no work and waits for none

    def _outline(self) -> str:
        shape, dtype, *_ = self._spec
        return f'{type(self).__name__}(shape={shape}, dtype={dtype}, device="{self.device}")'

    def __repr__(self) -> str: ...

    def __str__(self) -> str:
        """A 0-d handle gives its number, and waits for it: such text becomes labels and names.

        Once `teletensor.numpy` is imported, any handle gives NumPy's text.
        """
        if _modes.is_numpy and self._can_print():
            return self._numpy_text(is_repr=False)
        if not self._prints_as_a_number():
            return repr(self)
        is_several = self._device_target().part_count > 1
        return self.summarize_value() if is_several else str(self.resolve())

    def _prints_as_a_number(self) -> bool:
        return self._spec.shape == () and self._may_wait_to_print()

    def _may_wait_to_print(self) -> bool:
        has_data = self._cell.value.owner.has_data and active_trace.get() is None
        return has_data and not inspectors.is_asking()

    def _can_print(self) -> bool:
        return self._may_wait_to_print() and self._device_target().part_count == 1

    def _numpy_text(self, *, is_repr: bool) -> str: ...

    def _repr_html_(self) -> str: ...

    def _repr_inline_(self, max_width: int) -> str:
        """A variable's line in xarray's repr of a Dataset."""
        return f"<teletensor array on {self.device}>"

    # ---- Reading, which waits

    def _device_target(self) -> DeviceTarget:
        """Where its value can be read. It raises for a traced handle, which has none."""

    def resolve(self) -> Array:
        """Copies the value back, as a writable NumPy array of the caller's own."""

    def resolve_async(self) -> Coroutine[Any, Any, Array]:
        """As `resolve`, for `await`: the event loop goes on meanwhile. Later updates of the handle
        do not show. Cancelling it, as a timeout does, cancels no work on the server.
        """

    def preview(self) -> Any:
        """Waits for statistics, a histogram and, of an image or a matrix, a thumbnail.

        The server reduces the array, so they take two round trips and at most 70 kB.
        """

    def status(self) -> Status:
        """Waits for the value, and says whether it could be computed. Nothing is downloaded."""

    def summarize_value(self) -> str:
        """The values as NumPy prints them. The server makes the text, so it stays short."""

    def debug_string(self) -> str:
        """The first values, shape, dtype and device. It never raises."""

    def recover(self) -> TensorHandle:
        """After a failed update, gives this handle and its views their last good value back."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """A local copy. It is read-only wherever NumPy would have given the array itself."""

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[enum.IntEnum, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports a copy, in this machine's memory. It is read-only unless `copy` is true."""

    def __dlpack_device__(self) -> tuple[enum.IntEnum, int]:
        return _DLPackDevice.CPU, 0

    def _convert(self, convert: Callable[[Array], Any], *, any_rank: bool = False) -> Any:
        self._device_target()
        if (self.ndim and not any_rank) or self.size != 1:  # refused before anything moves
            error = InvalidValueError if any_rank else InvalidTypeError
            raise error(
                f"an array of shape {self._spec.shape} is not one number; its truth value is "
                "ambiguous too. Index it, or use any() or all()"
            )
        array = self.resolve()
        self._note_read(array)
        with translating("conversion"):
            return convert(array)

    def _note_read(self, array: Array) -> None:
        """A scalar is converted with no wait from now on."""

    def __bool__(self) -> bool:
        return bool(self._convert(bool, any_rank=True))

    def __int__(self) -> int:
        return int(self._convert(int))

    def __float__(self) -> float: ...

    def __complex__(self) -> complex: ...

    def __index__(self) -> int:
        if self._spec.dtype is not None and self.dtype.kind not in "iu":
            raise InvalidTypeError(f"an array of {self.dtype} cannot be used as an integer")
        if self._spec.shape and self._spec.dtype not in (None, "uint8"):
            libraries.check_bytearray()
        return int(self._convert(operator.index))

    def __hash__(self) -> int:
        """Where NumPy has a scalar, so that `counts[labels[i]]` works on a dict."""
        if self._spec.form != specs.NUMPY_SCALAR:
            raise InvalidTypeError("unhashable type: 'TensorHandle'")
        libraries.check_label(self, StateError)  # pandas would swallow a TypeError
        is_time = dtypes.is_time(self.dtype)  # whose hash need not be that of its item
        return hash(self.resolve()[()] if is_time else self.item())

    def __format__(self, format_spec: str) -> str:
        if format_spec or (self._prints_as_a_number() and self._device_target().part_count == 1):
            return str(self._convert(lambda a: format(a, format_spec)))
        return str(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        """As for NumPy's scalars: an int, or with `ndigits` the same kind of number."""
        if ndigits is not None or dtypes.is_time(self._spec.dtype):  # whose item can be an int
            return self.round(ndigits or 0)
        return self._convert(lambda a: round(a.item()))

    def __bytes__(self) -> bytes:
        """The raw bytes. Python would otherwise make one of each element."""
        array = self._fetch()
        return bytes(array[()] if self._spec.form == specs.NUMPY_SCALAR else array)

    def __trunc__(self) -> int:
        return int(self)

    def item(self, *index: Any) -> Any:
        """Copies one element back, as a Python number, date or duration."""
        if not index:
            return self._convert(np.ndarray.item, any_rank=True)
        is_flat = len(index) == 1 and not isinstance(index[0], tuple)
        return (
            self.flat[index[0]] if is_flat else self[index if len(index) > 1 else index[0]]
        ).item()

    def __contains__(self, value: Any) -> bool:
        """Whether any element equals the value. It waits."""

    # ---- Indexing and copies

    def __getitem__(self, key: Any) -> TensorHandle:
        """Takes any of NumPy's indices, and gives a view where NumPy does."""

    def __setitem__(self, key: Any, value: Any) -> None:
        """Writes without waiting, at the cost of the size of the value."""

    def __delitem__(self, key: Any) -> NoReturn:
        raise InvalidValueError("cannot delete array elements")

    def __iter__(self) -> Iterator[Any]:
        """Gives a 1-D array's elements as NumPy's scalars, fetched in blocks; else its rows."""

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    def __copy__(self) -> TensorHandle:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> TensorHandle:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> Any:
        if _modes.is_script:
            array = self.resolve()
            is_scalar = self._spec.form == specs.NUMPY_SCALAR
            return (array[()] if is_scalar else array).__reduce_ex__(protocol)
        raise InvalidTypeError("a handle cannot be pickled: pickle x.resolve() instead")

    # ---- The ndarray's methods. Most are NumPy's function of the same name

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

    def nonzero(self) -> tuple[TensorHandle, ...]:
        """As `numpy.nonzero` of this array."""
        return np.nonzero(self)  # type: ignore[return-value]

    def choose(self, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
        """As `numpy.choose` of this array."""
        return np.choose(self, choices[0] if len(choices) == 1 else choices, out, mode)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        """As `numpy.clip` of this array."""
        return np.clip(self, min, max, out, **kwargs)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        """As `numpy.compress` of this array."""
        return np.compress(condition, self, axis, out)

    def conj(self) -> Any:
        """The complex conjugate, or this array itself if it is real."""
        return np.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    # ---- Views and copies

    @property
    def T(self) -> TensorHandle:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> TensorHandle:
        """A view with the last two axes swapped."""

    @property
    def real(self) -> TensorHandle:
        """The real parts, as a view."""
        return np.real(self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> TensorHandle:
        """The imaginary parts: a view, or read-only zeros if the array is real."""

    @imag.setter
    def imag(self, values: Any) -> None:
        if self.dtype.kind != "c":
            raise InvalidTypeError("the array has no imaginary part to set")
        self.imag[...] = values

    @property
    def flat(self) -> Flat[TensorHandle]:
        """The elements in row-major order, to index, assign to or iterate over."""
        return Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    @property
    def flags(self) -> Flags:
        """NumPy's flags, of which `writeable` can be set."""
        return Flags(self)

    def setflags(self, write: bool | None = None) -> None:
        """Makes this handle read-only, or writable again."""
        if write is not None:
            self.flags.writeable = write

    def transpose(self, *axes: Any) -> TensorHandle:
        """A view with the axes in the given order, or reversed."""

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> TensorHandle:
        """The array in another shape: a view where one is possible."""

    def flatten(self, order: str = "C") -> TensorHandle:
        """A copy with one dimension."""

    def copy(self, order: str = "C") -> TensorHandle:
        """A copy, on the server."""

    def astype(
        self,
        dtype: DTypeLike,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> TensorHandle:
        """The array, cast to `dtype`. With `copy=False` it is itself if no cast is needed."""

    def view(self, dtype: DTypeLike | None = None, type: Any = None) -> TensorHandle:
        """The same data. As another dtype it follows updates, but cannot be written."""

    def byteswap(self, inplace: bool = False) -> Any:
        """The array with the bytes of each element reversed."""

    # ---- Changes in place

    def _become(self, values: Any) -> Any:
        self[...] = values
        return self

    def fill(self, value: Any) -> None:
        """Sets every element to one number."""
        if np.ndim(value):
            raise InvalidValueError("fill: the value must be one number")
        self._become(value)

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sorts in place."""
        self._become(np.sort(self, attributes.as_int(axis), *args, **kwargs))

    def partition(self, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Partitions in place."""
        self._become(np.partition(self, kth, attributes.as_int(axis), *args, **kwargs))

    def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
        """Writes values at positions in the flattened array."""
        np.put(self, indices, values, mode)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        """Cuts the array short or fills it up with zeros."""

    # ---- As on NumPy's scalars

    as_integer_ratio = _of_scalars("as_integer_ratio", "A float scalar's method. It waits.")
    bit_count = _of_scalars("bit_count", "An integer scalar's method. It waits.")
    hex = _of_scalars("hex", "A float64 scalar's method. It waits.")
    is_integer = _of_scalars("is_integer", "A real scalar's method. It waits.")
    numerator = _of_scalars("numerator", "An integer scalar itself.")
    denominator = _of_scalars("denominator", "1, for an integer scalar.")

    def __floor__(self) -> int:
        return int(self._convert(lambda array: math.floor(array[()])))

    def __ceil__(self) -> int:
        return int(self._convert(lambda array: math.ceil(array[()])))

    # ---- These copy the value back

    def _fetch(self) -> Array:
        """`resolve()` within the download limit."""

    def to_numpy(self) -> Array:
        """A read-only copy, under the name that matplotlib and xarray look for."""

    def tolist(self) -> Any:
        """Copies the value back, as nested lists."""
        return self._fetch().tolist()

    def tobytes(self, order: str = "C") -> bytes:
        """Copies the value back, as raw bytes."""
        return self._fetch().tobytes(order)  # type: ignore[arg-type]

    def tofile(self, fid: Any, sep: str = "", format: str = "%s") -> None:
        """Copies the value back, into a local file. `tt.save` writes one on the server."""
        self._fetch().tofile(fid, sep, format)

    def dump(self, file: Any) -> None:
        """Copies the value back, and pickles it into a local file."""
        self._fetch().dump(file)

    def dumps(self) -> bytes:
        """Copies the value back, as a pickled NumPy array."""
        return self._fetch().dumps()

    # ---- Operators, which `operators` installs

    if TYPE_CHECKING:

        def _unary(self) -> TensorHandle: ...

        def _binary(self, other: Any, /) -> TensorHandle: ...

        def _pair(self, other: Any, /) -> tuple[TensorHandle, TensorHandle]: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __add__ = __radd__ = __iadd__ = _binary
        __sub__ = __rsub__ = __isub__ = _binary
        __mul__ = __rmul__ = __imul__ = _binary
        __truediv__ = __rtruediv__ = __itruediv__ = _binary
        __floordiv__ = __rfloordiv__ = __ifloordiv__ = _binary
        __mod__ = __rmod__ = __imod__ = _binary
        __pow__ = __rpow__ = __ipow__ = _binary
        __matmul__ = __rmatmul__ = __imatmul__ = _binary
        __and__ = __rand__ = __iand__ = _binary
        __or__ = __ror__ = __ior__ = _binary
        __xor__ = __rxor__ = __ixor__ = _binary
        __lshift__ = __rlshift__ = __ilshift__ = _binary
        __rshift__ = __rrshift__ = __irshift__ = _binary
        __divmod__ = __rdivmod__ = _pair

    # ---- How other libraries find functions that work on handles

    @libraries.HiddenFromXarrayIndexing
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *ARRAY_API_VERSIONS):
            raise InvalidValueError(
                f"version {quote(api_version)} of the Array API is not supported"
            )
        needs_numpy = libraries.scipy_needs_numpy() or libraries.xarray_needs_numpy()
        return np if needs_numpy else sys.modules["teletensor"]

    _typ = property(libraries.pandas_type)
    isna = property(libraries.isna)
    __class__ = property(libraries.class_of)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name != "isna"]

    @property
    def __numpy_dtype__(self) -> DType | str:
        """As a dtype NumPy takes a scalar, but no array. It quotes the text in its error."""
        is_scalar = self._spec.form == specs.NUMPY_SCALAR
        return self.dtype if is_scalar else "a handle is no dtype, nor an output for local code"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any: ...

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any: ...


def method(name: str) -> Callable[[F], F]:
    """Makes a function the handle's method or property of that name, with the declared docstring.

    The function itself goes on the class, so a call costs no extra frame.
    """

    def install(function: F) -> F:
        declared = vars(TensorHandle).get(name)
        function.__name__, function.__qualname__ = name, f"TensorHandle.{name}"
        if declared is not None:
            function.__doc__ = declared.__doc__
        member = property(function, declared.fset) if isinstance(declared, property) else function
        setattr(TensorHandle, name, member)
        return function

    return install
