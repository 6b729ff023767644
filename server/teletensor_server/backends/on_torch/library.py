"""torch for the standard kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from array_api_compat import torch as xp

from teletensor_protocol import dtypes, layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_server.backends.standard.library import ArrayLibrary, Convolution, StridedWindow

NATIVE = {
    dtype: getattr(torch, name) for dtype, name in dtypes.NAMES.items() if hasattr(torch, name)
}
_NUMPY = {native: dtype for dtype, native in NATIVE.items()}
# torch stores these, and computes next to nothing with them.
AS_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_OWN_NAMES = {"bitwise_invert": "bitwise_not", "equal": "eq"}


def _flipped(x: Any, axes: Sequence[int]) -> Any:
    return x.view(AS_SIGNED.get(x.dtype, x.dtype)).flip(axes).view(x.dtype) if axes else x


class Torch(ArrayLibrary):
    xp = xp

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)

    def dtype_of(self, x: Any) -> DType:
        return _NUMPY[x.dtype]

    def native(self, dtype: DType) -> Any:
        return NATIVE[dtype]

    def constant(self, array: Array) -> Any:
        return torch.from_numpy(array.copy()).to(self.device)

    def function(self, name: str) -> Callable[..., Any]:
        """torch's own, since the operands need none of the wrappers' promotion."""
        return getattr(torch, _OWN_NAMES.get(name, name), None) or self.found(name, torch.special)

    def nonzero(self, x: Any) -> Sequence[Any]:
        return [column.contiguous() for column in x.nonzero(as_tuple=True)]

    def _forwards(self, base: Any, window: StridedWindow) -> tuple[Any, list[int]]:
        """A view of the same elements with no negative stride, and the axes that had one."""
        start = base.storage_offset() + window.offset + layout.reach(*window[2:])[0]
        view = base.as_strided(window.shape, tuple(map(abs, window.strides)), start)
        return view, [axis for axis, stride in enumerate(window.strides) if stride < 0]

    def read(self, base: Any, window: StridedWindow) -> Any:
        if window.shape == base.shape and not window.offset and not is_dense_in(base, window.order):
            return base  # the whole of a base that can have any layout
        stored = [
            n if stride else 1 for n, stride in zip(window.shape, window.strides, strict=True)
        ]
        view, backwards = self._forwards(base, window._replace(shape=tuple(stored)))
        return _flipped(view, backwards).expand(window.shape)

    def write(self, base: Any, window: StridedWindow, values: Any) -> Any:
        if not is_dense_in(base, window.order):
            return base.copy_(values)
        view, backwards = self._forwards(base, window)
        view.copy_(_flipped(values, backwards))
        return base

    def put(self, base: Any, order: Ints, positions: Any, values: Any, *, adds: bool) -> Any:
        flat = base.permute(order).contiguous()
        flat.view(-1).index_put_((positions,), values, accumulate=adds)
        return flat.permute(layout.inverse(order))

    def pad(self, x: Any, widths: Sequence[tuple[int, int]], value: float) -> Any:
        return torch.nn.functional.pad(x, [n for pair in widths[::-1] for n in pair], value=value)

    def convolve(self, x: Any, filters: Any, how: Convolution) -> Any:
        return torch.conv2d(x, filters, None, how.strides, 0, how.dilations, how.groups)

    def convolve_for_input(self, x: Any, filters: Any, g: Any, how: Convolution) -> Any:
        return torch.nn.grad.conv2d_input(x.shape, filters, g, how.strides, 0, *how[1:])

    def convolve_for_filters(self, x: Any, filters: Any, g: Any, how: Convolution) -> Any:
        return torch.nn.grad.conv2d_weight(x, filters.shape, g, how.strides, 0, *how[1:])

    def transposed(self, linear: Callable[[Any], Any], like: Any, g: Any) -> Any:
        x = torch.zeros_like(like, requires_grad=True)
        return torch.autograd.grad(linear(x), x, g)[0]

    def lu(self, x: Any) -> tuple[Any, Any]:
        factors, pivots, _ = torch.linalg.lu_factor_ex(x)
        return factors, pivots

    def lu_solve(self, factors: tuple[Any, Any], b: Any) -> Any:
        return torch.linalg.lu_solve(*factors, b)

    def cholesky(self, x: Any) -> Any:
        lower, failures = torch.linalg.cholesky_ex(x)
        return torch.where(failures[..., None, None] == 0, lower, torch.nan)

    def eigh(self, x: Any, triangle: str) -> tuple[Any, Any]:
        values, vectors = torch.linalg.eigh(x, triangle)
        return values, vectors

    def multiplies(self, dtype: DType) -> bool:
        return dtype.kind in ("iufc" if self.device.type == "cpu" else "fc")


def is_dense_in(array: Any, order: Ints | None) -> bool:
    return order is None or bool(array.permute(order).is_contiguous())
