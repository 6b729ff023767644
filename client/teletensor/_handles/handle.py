"""The handle: an ndarray's interface on an array that is somewhere else."""

from __future__ import annotations

import enum
import functools
import math
import operator
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from teletensor import _loading
from teletensor._core.values import Cell, DeferredView, View
from teletensor._devices.device import Device, device_of, target_of
from teletensor._handles import libraries
from teletensor._handles.methods import Methods
from teletensor._handles.operators import Operators, is_operand
from teletensor._transport import sites
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import devices, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    StateError,
    quote,
    translating,
)
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec

if TYPE_CHECKING:
    from teletensor._notebook.previews import Preview

Axes = int | tuple[int, ...] | None
ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_AS_STRIDED = np.lib.stride_tricks.as_strided.__code__
_AT_RUN_TIME = "np.size(x, axis) gives it as a handle"


class _DLPackDevice(enum.IntEnum):
    CPU = 1


class TensorHandle(Operators, Methods):
    """An array on a server. Ops on it return at once; `resolve()` copies its value back.

    Handles come from `tt.asarray`, the creation functions and ops, not from this class.
    """

    __slots__ = ("__weakref__", "_ahead", "_cell", "_read_only", "_view")
    __module__ = "teletensor"

    def __init__(
        self, cell: Cell, view: View | DeferredView | None = None, read_only: str = ""
    ) -> None:
        self._cell = cell
        self._view = view  # None is the whole value
        self._read_only = read_only  # the reason
        self._ahead: iteration.Ahead | None = None

    def _viewed_cell(self) -> Cell:
        """The cell that a view of this handle is on."""
        is_scalar = self._spec.form == specs.NUMPY_SCALAR  # it shares its data with nothing
        return Cell(self._cell.value) if is_scalar else self._cell

    # ---- Known without asking the server, unless they depend on data

    @property
    def _spec(self) -> Spec:
        return self._cell.value.spec if self._view is None else self._view.spec

    @property
    def dtype(self) -> DType:
        """One of NumPy's dtype objects."""
        if self._spec.dtype is None:
            views.infer_shape(self)
        return self._spec.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> Ints:
        """The axes' lengths. In a function's definition or on a parallel device one can be None."""
        spec = self._spec
        if spec.strides is None and (spec.shape is None or None in spec.shape):
            views.infer_shape(self)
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
        spec = views.known_spec(self)
        is_part = isinstance(self._view, View) and self._view.part is not None
        return tuple(stride * self.itemsize * (1 + is_part) for stride in spec.strides)

    @property
    def base(self) -> TensorHandle | None:
        """The whole array that this is a view of, or None."""
        return None if self._view is None else TensorHandle(self._cell)

    @property
    def device(self) -> Device:
        """The device's name, such as "cpu:0". As `device=` it selects the context too."""
        return device_of(dispatch.active_trace.get() or self._cell.value.owner)

    @property
    def device_id(self) -> int:
        """The device's number, such as 1 for "cpu:1"."""
        return devices.parse(self.device).number or 0

    def to_device(self, device: str, /, *, stream: None = None) -> TensorHandle:
        """The array on another device of the same context, or itself if it is already there."""
        if stream is not None:
            raise InvalidValueError("to_device: a device has no streams to choose from")
        return dispatch.move(self, target_of(device, dispatch.home_of(self)))

    def __len__(self) -> int:
        """The length of the first axis."""
        length: Any = self._spec.shape[0] if self.ndim else None
        if length is None and (not self.ndim or (length := self.shape[0]) is None):
            hint = f": {_AT_RUN_TIME}" if self.ndim else ""
            raise InvalidTypeError(f"len() of an array of shape {self.shape}{hint}")
        return int(length)

    # ---- Looking, which starts no work and waits for none

    def _outline(self) -> str:
        shape, dtype, *_ = self._spec
        return f'{type(self).__name__}(shape={shape}, dtype={dtype}, device="{self.device}")'

    def __repr__(self) -> str:
        try:
            _loading.preload("teletensor._notebook.handles")
            from teletensor._notebook import handles
        except ImportError:  # Python is exiting
            return self._outline()
        return handles.as_text(self)

    def __str__(self) -> str:
        """A 0-d handle gives its number, and waits for it: such text becomes labels and names."""
        if not self._prints_as_a_number():
            return repr(self)
        is_several = reading.place_of(self).part_count > 1
        return self.summarize_value() if is_several else str(self.resolve())

    def _prints_as_a_number(self) -> bool:
        return self._spec.shape == () and dispatch.has_data(self) and not sites.is_inspection()

    def _repr_html_(self) -> str:
        _loading.preload("teletensor._notebook.handles")
        from teletensor._notebook import handles

        return handles.as_html(self)

    # ---- Reading, which waits

    def resolve(self) -> Array:
        """Copies the value back, as a writable NumPy array of the caller's own."""
        try:
            attachment = reading.place_of(self).home
            if self._ahead is not None and (local := self._ahead()) is not None:
                attachment.check_usable()
                return np.array(local)
            return attachment.resolve([dispatch.read(self, attachment)])[0]
        except (Error, KeyboardInterrupt) as error:
            hide_own_frames(error)
            raise

    def resolve_async(self) -> Coroutine[Any, Any, Array]:
        """As `resolve`, for `await`: the event loop goes on meanwhile. Later updates of the handle
        do not show. Cancelling it, as a timeout does, cancels no work on the server.
        """
        from teletensor._transport import awaiting

        attachment = reading.place_of(self).home
        resolve = functools.partial(attachment.resolve, [dispatch.read(self, attachment)])
        return awaiting.on_a_thread(attachment.outbox, sites.users_own(), lambda: resolve()[0])

    def preview(self) -> Preview:
        """Waits for statistics, a histogram and, of an image or a matrix, a thumbnail.

        The server reduces the array, so they take two round trips and at most 70 kB.
        """
        from teletensor._notebook import previews

        return previews.of(self)

    def status(self) -> reading.Status:
        """Waits for the value, and says whether it could be computed. Nothing is downloaded."""
        return reading.Status(reading.summarize(self)[1])

    def summarize_value(self) -> str:
        """The values as NumPy prints them. The server makes the text, so it stays short."""
        text, error = reading.summarize(self)
        if error is not None:
            raise error
        return text

    def debug_string(self) -> str:
        """The first values, shape, dtype and device. It never raises."""
        return reading.debug_string(self)

    def recover(self) -> TensorHandle:
        """After a failed update, gives this handle and its views their last good value back."""
        reading.place_of(self).recover(self._cell)
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """A local copy. It is read-only wherever NumPy would have given the array itself."""
        try:
            if sys._getframe(1).f_code is _AS_STRIDED:
                return conversions.to_strided(self)
            return conversions.to_array(self, dtype, copy)
        except Error as error:
            hide_own_frames(error)
            raise

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[enum.IntEnum, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports a copy, in this machine's memory. It is read-only unless `copy` is true."""
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        return conversions.to_dlpack(self, copy, options)

    def __dlpack_device__(self) -> tuple[enum.IntEnum, int]:
        return _DLPackDevice.CPU, 0

    def _convert(self, convert: Callable[[Array], Any], *, any_rank: bool = False) -> Any:
        reading.place_of(self)
        if (self.ndim and not any_rank) or self.size != 1:  # refused before anything moves
            error = InvalidValueError if any_rank else InvalidTypeError
            raise error(
                f"an array of shape {self._spec.shape} is not one number; its truth value is "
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
        conversions.check_number(self, "math")
        return float(self._convert(float))

    def __complex__(self) -> complex:
        conversions.check_number(self, "cmath")
        return complex(self._convert(complex))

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
        return hash(self.item())

    def __format__(self, format_spec: str) -> str:
        if format_spec or (self._prints_as_a_number() and reading.place_of(self).part_count == 1):
            return str(self._convert(lambda a: format(a, format_spec)))
        return str(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        """As for NumPy's scalars: an int, or with `ndigits` the same kind of number."""
        return self._convert(lambda a: round(a.item())) if ndigits is None else self.round(ndigits)

    def __bytes__(self) -> bytes:
        """The raw bytes. Python would otherwise make one of each element."""
        array = conversions.fetch(self)
        return bytes(array[()] if views.is_scalar(self) else array)

    def __trunc__(self) -> int:
        return int(self)

    def item(self, *index: Any) -> Any:
        """Copies one element back, as a Python number."""
        if not index:
            return self._convert(np.ndarray.item, any_rank=True)
        is_flat = len(index) == 1 and not isinstance(index[0], tuple)
        return (
            self.flat[index[0]] if is_flat else self[index if len(index) > 1 else index[0]]
        ).item()

    def __contains__(self, value: Any) -> bool:
        """Whether any element equals the value. It waits."""
        return is_operand(value) and bool((self == value).any())

    # ---- Indexing and copies

    def __getitem__(self, key: Any) -> TensorHandle:
        """Takes any of NumPy's indices, and gives a view where NumPy does."""
        try:
            return indexing.getitem(self, key)
        except Error as error:
            hide_own_frames(error)
            raise

    def __setitem__(self, key: Any, value: Any) -> None:
        """Writes without waiting, at the cost of the size of the value."""
        try:
            indexing.setitem(self, key, value)
        except Error as error:
            hide_own_frames(error)
            raise

    def __delitem__(self, key: Any) -> NoReturn:
        raise InvalidValueError("cannot delete array elements")

    def __iter__(self) -> Iterator[Any]:
        """Gives a 1-D array's elements as NumPy's scalars, fetched in blocks; else its rows."""
        if not self.ndim:
            raise InvalidTypeError("iteration over a 0-d array")
        return iteration.iterate(self)

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    def __copy__(self) -> TensorHandle:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> TensorHandle:
        return self.copy("K")

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a handle cannot be pickled: pickle x.resolve() instead")

    # ---- How other libraries find functions that work on handles

    @libraries.HiddenFromXarrayIndexing
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *ARRAY_API_VERSIONS):
            raise InvalidValueError(
                f"version {quote(api_version)} of the Array API is not supported"
            )
        return np if libraries.scipy_needs_numpy() else sys.modules["teletensor"]

    _typ = property(libraries.pandas_type)
    __class__ = property(libraries.class_of)

    @property
    def __numpy_dtype__(self) -> DType | str:
        """As a dtype NumPy takes a scalar, but no array. It quotes the text in its error."""
        is_scalar = self._spec.form == specs.NUMPY_SCALAR
        return self.dtype if is_scalar else "a handle is no dtype, nor an output for local code"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        try:
            return _numpy.call_ufunc(ufunc, method, inputs, kwargs)
        except Error as error:
            hide_own_frames(error)
            raise

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        try:
            return _numpy.call_function(function, args, kwargs, like=self)
        except Error as error:
            hide_own_frames(error)
            raise


# These modules are written in terms of the class, and its methods in terms of them.
from teletensor import _numpy  # noqa: E402
from teletensor._core import dispatch  # noqa: E402
from teletensor._handles import conversions, indexing, iteration, reading, views  # noqa: E402
