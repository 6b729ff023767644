"""A place where arrays live and ops run."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import ops, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.functions import Function
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels, special_steps, steps, stoppable
from teletensor_server.backends.on_numpy.fusion import grouping, traits
from teletensor_server.backends.on_numpy.kernels.summary import summarize
from teletensor_server.backends.on_numpy.options import NO_FUSION, Options
from teletensor_server.ir.program import Program
from teletensor_server.ir.steps import Runner, Step
from teletensor_server.runtime import machine
from teletensor_server.runtime.memory import Value

KNOWN_MATRIX = [[1.0, 2.0], [3.0, 4.0]]


def unplaced(spec: Spec) -> Spec:
    return spec if spec.device is None else spec._replace(device=None)


def _pack_step(attrs: Attrs, outputs: list[Spec], options: Options) -> Step:
    from teletensor_server.backends.on_numpy import pack_steps  # not as the server starts

    return pack_steps.prepare(attrs, outputs, options)


@functools.cache
def _on_all_cores() -> Options:
    return Options(threads=machine.cores())


class Device:
    """One that holds NumPy's arrays. `ResidentDevice` is the base of the others.

    A value's device is part of its spec, so whatever is cached by specs tells devices apart.
    The specs of a plain device name none, and pass through the rules as they are.
    """

    is_numpy = True
    is_in_host_memory = True  # `to_numpy` then copies nothing
    is_counted = True  # against the limits on memory
    overflow: Any = None  # the `out_of_core` device that takes what does not fit
    is_true: Callable[[Any], bool] = staticmethod(bool)

    def __init__(self, name: str, *, is_plain: bool = False, fusion: Options = NO_FUSION) -> None:
        self.name = name
        self.fusion = fusion
        self.fallbacks: collections.Counter[str] = collections.Counter()  # by op
        self._tag = None if is_plain else self

    def placed(self, spec: Spec) -> Spec:
        if spec.device is self._tag or spec.form == specs.PYTHON_SCALAR:
            return spec
        return spec._replace(device=self._tag)

    def prepare(self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> Step:
        """For inputs that are here and of known specs, and an op that has a kernel."""
        if op is ops.packs.pack_op:
            return _pack_step(attrs, outputs, self.fusion)
        if op is ops.special.scipy_special:
            return special_steps.prepare(attrs, inputs, outputs, self.fusion)
        plain = steps.prepare(op, attrs, inputs, outputs)
        threaded = steps.with_threads(plain, attrs, inputs, self.fusion)
        step = stoppable.prepare(plain, threaded, attrs, inputs)
        step.traits = traits.of(op, attrs, inputs, outputs, self.fusion)
        return step

    def prepare_with_numpy(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]
    ) -> Step:
        """As `prepare`, for an op that NumPy itself has to run, unfused."""
        if op is ops.packs.pack_op:
            return _pack_step(attrs, outputs, _on_all_cores())
        if op is ops.special.scipy_special:
            return special_steps.prepare(attrs, inputs, outputs, _on_all_cores())
        plain = steps.prepare(op, attrs, inputs, outputs)
        return stoppable.prepare(plain, plain, attrs, inputs)

    def merge(self, program: Program) -> Program:
        """The same program, in fewer instructions if that is quicker."""
        return grouping.merge(program, self.fusion)

    def speed_up(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec], stepwise: Runner
    ) -> Runner:
        """A loop, which `stepwise` runs turn by turn."""
        return stepwise

    def lower(self, function: Function, inputs: Sequence[Spec]) -> str:
        raise UnsupportedError("only a server with --backend jax has StableHLO")

    def from_numpy(self, array: Array) -> Any:
        """It may keep the buffer, and write into it later if that is writable."""
        return array

    def to_numpy(self, array: Any) -> Array:
        """It may give the same buffer."""
        return np.asarray(array)

    def receive(self, array: Any, source: "Device") -> Any:
        """A copy of another device's array."""
        local = source.to_numpy(array)
        return self.from_numpy(local.copy("K") if source.is_in_host_memory else local)

    def copy(self, array: Any, order: Ints | None) -> Any:
        return kernels.copy(array, order=order)

    def is_writable(self, value: Value) -> bool:
        return bool(value.array.flags.writeable)

    def take(self, array: Any, picks: Sequence[Any]) -> Any:
        """`array[picks]`, for a NumPy array of integers for each axis."""
        return array[tuple(picks)]

    def is_finished(self, array: Any) -> bool:
        """False while other machines are still computing it."""
        return True

    def summarize(self, array: Any) -> str:
        return summarize(array)

    def wait(self) -> None:
        """Until the kernels that were started have ended."""

    async def finish(self, array: Any) -> None:
        """Until `to_numpy` would not hold a thread for long."""

    def check_leaving(self, spec: Spec) -> None:
        """Raises if such an array is not to be copied to another device unasked."""

    def try_out(self) -> None:
        """An op's error cannot tell bad input from a broken device, but known input can."""
        matrix = np.array(KNOWN_MATRIX)
        self._check_product(kernels.bind(ops.linear_algebra.matmul, ())(matrix, matrix))

    def _check_product(self, product: Array) -> None:
        if product.tolist() != [[7.0, 10.0], [15.0, 22.0]]:
            raise ArithmeticError(f"on {self.name}, a known product came out as {product.tolist()}")


HOST = Device("the host", is_plain=True)
