"""A device of JAX's. Each op is compiled once for each signature."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from teletensor_protocol import dtypes, literals, ops, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.functions import Function
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends import standard
from teletensor_server.backends.device import Device
from teletensor_server.backends.on_jax import compiling, tracing
from teletensor_server.backends.on_jax.executable import Executable, quick_to_compile
from teletensor_server.backends.on_jax.library import LIBRARY
from teletensor_server.backends.on_numpy import kernels
from teletensor_server.backends.resident import (
    DeclinedError,
    Kernel,
    ResidentDevice,
    except_for_times,
    is_of_times,
)
from teletensor_server.ir.program import Program
from teletensor_server.ir.steps import Runner

_MAX_EXECUTABLES = 2048  # each takes some of the process's memory mappings
# A larger window is compiled for its offset, as slices. A loop over smaller ones compiles once.
_MAX_GATHERED = 1 << 18
_WINDOWED = (ops.strided.strided_view, ops.strided.strided_update)
_SMALL_BYTES = 16 << 10


def _are_small(*given: Spec) -> bool:
    return all(math.prod(x.shape) * x.dtype.itemsize <= _SMALL_BYTES for x in given)


@functools.lru_cache(_MAX_EXECUTABLES)
def _executable(
    jax_device: Any,
    op: Op,
    attrs: Attrs,
    inputs: tuple[Spec, ...],
    outputs: tuple[Spec, ...],
    offset: int | None,
) -> Executable | None:
    bound = standard.bind(LIBRARY, op, attrs, inputs, outputs)
    assert bound

    def trace(operands: Sequence[Any], conditions: list[Any]) -> list[Any]:
        return bound(
            operands if offset is None else [operands[0], offset, *operands[2:]], conditions
        )

    is_small = jax_device.platform == "cpu" and _are_small(*inputs, *outputs)
    options = quick_to_compile(jax_device) if is_small else {}
    try:
        return Executable(jax_device, trace, inputs, donates=op.effect is Effect.UPDATE, **options)
    except DeclinedError:
        return None


def _as_array(scalar: Any) -> Any:
    if type(scalar) is int and scalar not in literals.INT64_RANGE:
        raise DeclinedError
    return np.array(scalar)


class JaxDevice(ResidentDevice):
    def __init__(self, name: str, jax_device: Any) -> None:
        super().__init__(name)
        self.jax_device = jax_device
        self.is_in_host_memory = jax_device.platform == "cpu"

    def kernel(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]
    ) -> Kernel | None:
        if any(dtypes.is_time(x.dtype) for x in (*inputs, *outputs)):
            return None
        if op is ops.creation.constant:
            return lambda: [self.from_numpy(dict(attrs)["value"].copy())]
        if not all(x.is_known for x in outputs):
            return None
        # On small arrays in the server's own memory, a copy is not worth compiling for each shape.
        is_one_copy = op.only_copies and op is not ops.manipulation.unstack
        if self.is_in_host_memory and is_one_copy and _are_small(*inputs, *outputs):
            return functools.partial(self._copy_small, op, attrs)
        if standard.bind(LIBRARY, op, attrs, inputs, outputs) is None:
            return None
        # Without strides, which XLA does not see.
        signature = [tuple(x._replace(strides=None) for x in side) for side in (inputs, outputs)]
        scalars = [i for i, x in enumerate(inputs) if x.form == specs.PYTHON_SCALAR]
        is_sliced = op in _WINDOWED and math.prod(dict(attrs).get("shape", [2**62])) > _MAX_GATHERED

        def run(*given: Any) -> list[Any]:
            operands = list(given)
            for i in scalars:
                operands[i] = _as_array(given[i])
            offset = given[1] if is_sliced else None
            if (executable := _executable(self.jax_device, op, attrs, *signature, offset)) is None:
                raise DeclinedError
            return executable(*operands)

        return run

    def _copy_small(self, op: Op, attrs: Attrs, *operands: Any) -> list[Any]:
        local = [x if type(x) in specs.SCALAR_SPECS else self.to_numpy(x) for x in operands]
        if op is ops.strided.strided_view:
            local[0] = kernels.copy(local[0], order=dict(attrs)["order"])
        return [self.from_numpy(kernels.bind(op, attrs)(*local))]

    def merge(self, program: Program) -> Program:
        return compiling.merge(self, self.jax_device, program)

    def speed_up(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec], stepwise: Runner
    ) -> Runner:
        return compiling.whole(self, self.jax_device, op, attrs, inputs, outputs, stepwise)

    def lower(self, function: Function, inputs: Sequence[Spec]) -> str:
        return tracing.stablehlo(function, inputs)

    @except_for_times
    def from_numpy(self, array: Array) -> Any:
        with self.allocating():
            return jax.device_put(array, self.jax_device, may_alias=False).block_until_ready()

    @except_for_times
    def to_numpy(self, array: Any) -> Array:
        with self.allocating():
            # `np.asarray` would leave its result with the array, where nothing counts it.
            if not self.is_in_host_memory:
                array = jax.device_put(array, jax.local_devices(backend="cpu")[0])
            local: Array = np.from_dlpack(array)
        return local

    def receive(self, array: Any, source: Device) -> Any:
        if is_of_times(array):
            return source.to_numpy(array).copy("K")
        if isinstance(source, JaxDevice):
            return self.from_numpy(array)
        return self.from_numpy(source.to_numpy(array))

    @except_for_times
    def copy(self, array: Any, order: Ints | None) -> Any:
        with self.allocating():
            return jnp.copy(array).block_until_ready()

    @except_for_times
    def take(self, array: Any, picks: Sequence[Any]) -> Any:
        return array[tuple(picks)]

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, jax.errors.JaxRuntimeError) and (
            "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
        )
