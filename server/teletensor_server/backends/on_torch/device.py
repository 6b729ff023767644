"""A device of torch's. Its ops run at once, and its views share their bases' memory."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op, manipulation
from teletensor_protocol.specs import Spec
from teletensor_server.backends import standard
from teletensor_server.backends.device import Device
from teletensor_server.backends.on_torch.library import AS_SIGNED, NATIVE, Torch, is_dense_in
from teletensor_server.backends.resident import (
    DeclinedError,
    Kernel,
    ResidentDevice,
    except_for_times,
    is_of_times,
)

# Only torch's own allocator has an exception for it. A card in exclusive mode is "busy".
_NO_ROOM = re.compile(
    "can't allocate memory|out of memory|_ALLOC(ATION)?_FAILED|busy or unavailable"
)


def _stands_alone(result: Any) -> Any:
    """A part of a temporary would keep more memory than is counted, and a repeat less."""
    is_whole = result.untyped_storage().nbytes() == result.nbytes
    return result if is_whole else result.clone(memory_format=torch.contiguous_format)


class TorchDevice(ResidentDevice):
    has_views = True

    def __init__(self, name: str, place: str) -> None:
        super().__init__(name)
        self._library = Torch(place)
        self._place = self._library.device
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

    @except_for_times
    def from_numpy(self, array: Array) -> Any:
        if not (array.flags.writeable and array.flags.aligned) or min(array.strides, default=0) < 0:
            array = array.copy("K")
        with self.allocating():
            return torch.from_numpy(array).to(self._place)

    @except_for_times
    def to_numpy(self, array: Any) -> Array:
        with self.allocating():
            local: Array = array.numpy(force=True)
        return local

    def receive(self, array: Any, source: Device) -> Any:
        if is_of_times(array):
            return source.to_numpy(array).copy("K")
        if not isinstance(source, TorchDevice):
            return super().receive(array, source)
        with self.allocating():
            return array.to(self._place, copy=True)

    @except_for_times
    def copy(self, array: Any, order: Ints | None) -> Any:
        with self.allocating():
            if order is None:
                return array.clone()
            order = tuple(axis % array.ndim for axis in order)
            dense = array.permute(order).clone(memory_format=torch.contiguous_format)
            return dense.permute(layout.inverse(order))

    @except_for_times
    def take(self, array: Any, picks: Sequence[Any]) -> Any:
        key = tuple(self.from_numpy(np.array(x, np.int64)) for x in picks)
        return array.view(AS_SIGNED.get(array.dtype, array.dtype))[key].view(array.dtype)

    def shares_memory(self, first: Any, second: Any) -> bool:
        return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())

    def is_dense(self, array: Any, order: Ints | None) -> bool:
        return is_dense_in(array, order)

    def is_out_of_memory(self, error: Exception) -> bool:
        is_worded_so = isinstance(error, RuntimeError) and _NO_ROOM.search(str(error))
        return bool(is_worded_so) or isinstance(error, torch.OutOfMemoryError)

    def wait(self) -> None:
        if not self.is_in_host_memory:
            torch.cuda.synchronize(self._place)


@functools.cache
def _is_only_stored(dtype: DType) -> bool:
    return NATIVE[dtype] in AS_SIGNED


def _has_dtypes(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> bool:
    is_moving = op.is_view or op is manipulation.copy
    if is_moving or not any(_is_only_stored(x.dtype) for x in (*inputs, *outputs)):
        return True
    is_assignment = op.name == "strided_update" and "combine" not in dict(attrs)
    return is_assignment and inputs[2].dtype.kind in "iu" and inputs[0].dtype != np.uint64
