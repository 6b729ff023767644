"""The torch back end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp

from teletensor_protocol import dtypes, layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends import standard
from teletensor_server.backends.device import Device
from teletensor_server.backends.resident import DeclinedError, Kernel, ResidentDevice
from teletensor_server.backends.standard.call import Convolution, Library, Window

_NATIVE = {dtype: getattr(torch, name) for dtype, name in dtypes.NAMES.items()}
_NUMPY = {native: dtype for dtype, native in _NATIVE.items()}
# torch stores these, and computes next to nothing with them.
_AS_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_ONLY_MOVING = {"broadcast_to", "copy", "permute_dims", "reshape", "strided_view", "unstack"}
_OWN_NAMES = {"bitwise_invert": "bitwise_not", "equal": "eq"}


def start(cpu_count: int, *, allows_tf32: bool) -> list[Device]:
    precision = "tf32" if allows_tf32 else "ieee"
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = precision
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    gpus = [TorchDevice(f"gpu:{i}", f"cuda:{i}") for i in range(torch.cuda.device_count())]
    return [*gpus, *(TorchDevice(f"cpu:{i}", "cpu") for i in range(cpu_count))]


def _flipped(x: Any, axes: Sequence[int]) -> Any:
    return x.view(_AS_SIGNED.get(x.dtype, x.dtype)).flip(axes).view(x.dtype) if axes else x


class _Torch(Library):
    xp = xp

    def __init__(self, place: str) -> None:
        self.place = torch.device(place)

    def dtype_of(self, x: Any) -> DType:
        return _NUMPY[x.dtype]

    def native(self, dtype: DType) -> Any:
        return _NATIVE[dtype]

    def constant(self, array: Array) -> Any:
        return torch.from_numpy(array.copy()).to(self.place)

    def function(self, name: str) -> Callable[..., Any]:
        """torch's own, since the operands need none of the wrappers' promotion."""
        return getattr(torch, _OWN_NAMES.get(name, name))  # type: ignore[no-any-return]

    def nonzero(self, x: Any) -> Sequence[Any]:
        return [column.contiguous() for column in x.nonzero(as_tuple=True)]

    def _forwards(self, base: Any, window: Window) -> tuple[Any, list[int]]:
        """A view of the same elements with no negative stride, and the axes that had one."""
        start = base.storage_offset() + window.offset + layout.reach(*window[2:])[0]
        view = base.as_strided(window.shape, tuple(map(abs, window.strides)), start)
        return view, [axis for axis, stride in enumerate(window.strides) if stride < 0]

    def read(self, base: Any, window: Window) -> Any:
        if window.shape == base.shape and not window.offset and not _is_dense(base, window.order):
            return base  # the whole of a base that can have any layout
        stored = [
            n if stride else 1 for n, stride in zip(window.shape, window.strides, strict=True)
        ]
        view, backwards = self._forwards(base, window._replace(shape=tuple(stored)))
        return _flipped(view, backwards).expand(window.shape)

    def write(self, base: Any, window: Window, values: Any) -> Any:
        if not _is_dense(base, window.order):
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
        return dtype.kind in ("iufc" if self.place.type == "cpu" else "fc")


def _is_dense(array: Any, order: Ints | None) -> bool:
    return order is None or bool(array.permute(order).is_contiguous())


def _stands_alone(result: Any) -> Any:
    """A part of a temporary would keep more memory than is counted, and a repeat less."""
    is_whole = result.untyped_storage().nbytes() == result.nbytes
    return result if is_whole else result.clone(memory_format=torch.contiguous_format)


class TorchDevice(ResidentDevice):
    has_views = True

    def __init__(self, name: str, place: str) -> None:
        super().__init__(name)
        self._library = _Torch(place)
        self._place = self._library.place
        self.is_in_host_memory = place == "cpu"

    def kernel(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]
    ) -> Kernel | None:
        bound = standard.bind(self._library, op, attrs, inputs, outputs)
        if bound is None or not _has_dtypes(op, attrs, inputs, outputs):
            return None
        is_new = op.effect is Effect.NEW

        def run(*operands: Any) -> list[Any]:
            try:
                results = bound(operands, None)
            except (NotImplementedError, torch.linalg.LinAlgError):
                raise DeclinedError from None
            return (
                [_stands_alone(x.resolve_conj().resolve_neg()) for x in results]
                if is_new
                else results
            )

        return run

    def from_numpy(self, array: Array) -> Any:
        if not (array.flags.writeable and array.flags.aligned) or min(array.strides, default=0) < 0:
            array = array.copy("K")
        with self.allocating():
            return torch.from_numpy(array).to(self._place)

    def to_numpy(self, array: Any) -> Array:
        with self.allocating():
            local: Array = array.numpy(force=True)
        return local

    def receive(self, array: Any, source: Device) -> Any:
        if not isinstance(source, TorchDevice):
            return super().receive(array, source)
        with self.allocating():
            return array.to(self._place, copy=True)

    def copy(self, array: Any, order: Ints | None) -> Any:
        with self.allocating():
            if order is None:
                return array.clone()
            order = tuple(axis % array.ndim for axis in order)
            dense = array.permute(order).clone(memory_format=torch.contiguous_format)
            return dense.permute(layout.inverse(order))

    def take(self, array: Any, picks: Sequence[Any]) -> Any:
        key = tuple(self.from_numpy(np.array(x, np.int64)) for x in picks)
        return array.view(_AS_SIGNED.get(array.dtype, array.dtype))[key].view(array.dtype)

    def shares_memory(self, first: Any, second: Any) -> bool:
        return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())

    def is_dense(self, array: Any, order: Ints | None) -> bool:
        return _is_dense(array, order)

    def is_out_of_memory(self, error: Exception) -> bool:
        is_of_cpu = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
        return is_of_cpu or isinstance(error, torch.OutOfMemoryError)

    def wait(self) -> None:
        if not self.is_in_host_memory:
            torch.cuda.synchronize(self._place)


@functools.cache
def _is_only_stored(dtype: DType) -> bool:
    return _NATIVE[dtype] in _AS_SIGNED


def _has_dtypes(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> bool:
    if op.name in _ONLY_MOVING or not any(_is_only_stored(x.dtype) for x in (*inputs, *outputs)):
        return True
    is_assignment = op.name == "strided_update" and "combine" not in dict(attrs)
    return is_assignment and inputs[2].dtype.kind in "iu" and inputs[0].dtype != np.uint64
