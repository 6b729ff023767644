"""What torch and JAX each supply to the kernels."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from teletensor_protocol import layout
from teletensor_protocol.dtypes import BOOL, Array, DType
from teletensor_protocol.layout import Ints
from teletensor_server.backends.resident import DeclinedError


class StridedWindow(NamedTuple):
    """Of a base that counts as one run of elements, with its axes taken in `order`."""

    order: Ints
    offset: Any  # an int, or a 0-d array while XLA traces
    shape: Ints
    strides: Ints

    @property
    def is_writable(self) -> bool:
        """By a library. It has elements, and none of them twice."""
        return 0 not in self.shape and not layout.may_overlap(self.shape, self.strides)


class Convolution(NamedTuple):
    """Of padded NCHW images with OIHW filters."""

    strides: Ints
    dilations: Ints
    groups: int


class ArrayLibrary(abc.ABC):
    """An Array API namespace on one device, and what that standard leaves out."""

    xp: Any
    device: Any  # the `device` argument of its functions

    @abc.abstractmethod
    def dtype_of(self, x: Any) -> DType: ...

    @abc.abstractmethod
    def native(self, dtype: DType) -> Any: ...

    @abc.abstractmethod
    def constant(self, array: Array) -> Any:
        """A copy."""

    @abc.abstractmethod
    def function(self, name: str) -> Callable[..., Any]:
        """An elementwise one, by the standard's name, NumPy's or SciPy's. It declines others."""

    def found(self, name: str, module: Any) -> Callable[..., Any]:
        function: Callable[..., Any] | None = getattr(module, name, None)
        if function is None:
            raise DeclinedError
        return function

    @abc.abstractmethod
    def nonzero(self, x: Any) -> Sequence[Any]: ...

    @abc.abstractmethod
    def read(self, base: Any, window: StridedWindow) -> Any: ...

    @abc.abstractmethod
    def write(self, base: Any, window: StridedWindow, values: Any) -> Any:
        """Gives the new base. The window does not overlap itself."""

    @abc.abstractmethod
    def put(self, base: Any, order: Ints, positions: Any, values: Any, *, adds: bool) -> Any:
        """As `write`, at positions in the base's run of elements."""

    @abc.abstractmethod
    def pad(self, x: Any, widths: Sequence[tuple[int, int]], value: float) -> Any: ...

    @abc.abstractmethod
    def convolve(self, x: Any, filters: Any, how: Convolution) -> Any: ...

    def convolve_for_input(self, x: Any, filters: Any, g: Any, how: Convolution) -> Any:
        return self.transposed(lambda x: self.convolve(x, filters, how), x, g)

    def convolve_for_filters(self, x: Any, filters: Any, g: Any, how: Convolution) -> Any:
        return self.transposed(lambda filters: self.convolve(x, filters, how), filters, g)

    @abc.abstractmethod
    def transposed(self, linear: Callable[[Any], Any], like: Any, g: Any) -> Any:
        """The transpose of a linear map of arrays such as `like`, applied to g."""

    @abc.abstractmethod
    def lu(self, x: Any) -> tuple[Any, Any]:
        """The factors in one matrix, and the pivots. It does not raise."""

    @abc.abstractmethod
    def lu_solve(self, factors: tuple[Any, Any], b: Any) -> Any: ...

    @abc.abstractmethod
    def cholesky(self, x: Any) -> Any:
        """From the lower triangle, with NaN on the diagonal if it fails."""

    @abc.abstractmethod
    def eigh(self, x: Any, triangle: str) -> tuple[Any, Any]: ...

    def multiplies(self, dtype: DType) -> bool:
        """Whether it has matrix products of this dtype."""
        return dtype != BOOL

    def scalar(self, value: Any, dtype: DType) -> Any:
        return self.xp.full((), value, dtype=self.native(dtype), device=self.device)
