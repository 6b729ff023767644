"""Steps on a device whose arrays are another library's. What it cannot do, NumPy does."""

import abc
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from teletensor_protocol import dtypes, ops, shapes, specs
from teletensor_protocol.errors import Error, OutOfMemoryError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends import moving
from teletensor_server.backends.device import HOST, KNOWN_MATRIX, Device, unplaced
from teletensor_server.backends.on_numpy import scratch, steps, stoppable
from teletensor_server.backends.on_numpy.kernels import summary
from teletensor_server.ir.program import Program
from teletensor_server.ir.steps import Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, counted_bytes

# Takes the device's arrays and Python scalars, and gives a list of its arrays. An update's may
# use up its first input, once it can no longer fail.
Kernel: TypeAlias = Callable[..., Sequence[Any]]

LIBRARY_ERROR = "library error"  # among the ops that are counted

_log = logging.getLogger(__name__)
_Method = TypeVar("_Method", bound=Callable[..., Any])


def is_of_times(array: Any) -> bool:
    return isinstance(array.dtype, np.dtype) and dtypes.is_time(array.dtype)


def except_for_times(method: _Method) -> _Method:
    """For a library with no dates or durations: its device holds NumPy's own arrays of those."""
    plain = getattr(Device, method.__name__)

    @functools.wraps(method)
    def choose(self: Device, array: Any, *rest: Any) -> Any:
        return (plain if is_of_times(array) else method)(self, array, *rest)

    return cast(_Method, choose)


class DeclinedError(Exception):
    """A kernel cannot give NumPy's answer for these inputs, or NumPy would raise."""


class ResidentDevice(Device, abc.ABC):
    is_numpy = False
    has_views = False  # if so, a view's result may share its input's buffer

    def __init__(self, name: str) -> None:
        super().__init__(name)

    @abc.abstractmethod
    def kernel(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]
    ) -> Kernel | None: ...

    @abc.abstractmethod
    def take(self, array: Any, picks: Sequence[Any]) -> Any: ...

    def shares_memory(self, first: Any, second: Any) -> bool:
        return first is second

    def is_dense(self, array: Any, order: Ints | None) -> bool:
        return True

    def is_out_of_memory(self, error: Exception) -> bool:
        return False

    def check_fallback(self, op: Op, inputs: Sequence[Spec], outputs: list[Spec]) -> None:
        """Raises if NumPy is not to stand in for this op."""

    @contextlib.contextmanager
    def allocating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self.translate(error) from None

    def translate(self, error: Exception) -> Exception:
        if self.is_out_of_memory(error):
            return OutOfMemoryError(f"{self.name} is out of memory: {str(error).splitlines()[0]}")
        return error

    def excuse(self, error: Exception, subject: str) -> None:
        """Raises, unless NumPy may try instead of a kernel that gave this error."""
        if isinstance(known := self.translate(error), Error | MemoryError):
            raise known from None
        if not isinstance(error, DeclinedError):
            _log.warning("%s failed on %s, so is left to NumPy: %r", subject, self.name, error)
            self.fallbacks[LIBRARY_ERROR] += 1

    def is_writable(self, value: Value) -> bool:
        return True

    def summarize(self, array: Any) -> str:
        if not array.ndim:
            return summary.summarize(self.to_numpy(array))
        return summary.summarize_far(array.shape, lambda at: self.to_numpy(self.take(array, at)))

    def merge(self, program: Program) -> Program:
        return program

    def try_out(self) -> None:
        spec, matrix = specs.dense((2, 2), np.dtype(float)), self.from_numpy(np.array(KNOWN_MATRIX))
        kernel = self.kernel(ops.linear_algebra.matmul, (), [spec, spec], [spec])
        assert kernel
        with self.allocating():
            self._check_product(self.to_numpy(kernel(matrix, matrix)[0]))

    def prepare(self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> Step:
        return Step(op, outputs, _Runner(self, op, attrs, inputs, outputs).run)

    def prepare_with_numpy(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]
    ) -> Step:
        return Step(op, outputs, _Runner(self, op, attrs, inputs, outputs).through_numpy)


class _Runner:
    def __init__(
        self,
        device: ResidentDevice,
        op: Op,
        attrs: Attrs,
        inputs: Sequence[Spec],
        outputs: list[Spec],
    ) -> None:
        self._device, self._op, self._attrs, self._outputs = device, op, attrs, outputs
        self._plain = list(map(unplaced, inputs)), list(map(unplaced, outputs))
        is_long = device.is_in_host_memory and stoppable.needs_process(op, attrs, *self._plain)
        self._kernel = None if is_long else device.kernel(op, attrs, *self._plain)
        self._order = dict(attrs).get("order")
        self._is_view = device.has_views and op.effect in (Effect.VIEW, Effect.DENSE_VIEW)
        self._nbytes = sum(counted_bytes(x) for x in outputs if x.is_known)
        if self._kernel and op.effect is Effect.NEW and device.is_in_host_memory:
            # Another library's scratch space is taken to be what NumPy's is at worst.
            self._nbytes = scratch.Peak(op, attrs, *self._plain).worst_bytes()
        elif self._is_view or op.effect is Effect.UPDATE:
            self._nbytes = 0

    def run(self, job: Job, operands: list[Any]) -> list[Value]:
        if self._kernel:
            try:
                if self._op.effect is Effect.UPDATE:
                    return self._update(self._kernel, job, operands)
                return self._compute(self._kernel, job, operands)
            except Exception as error:
                self._device.excuse(error, self._op.name)
        return self.through_numpy(job, operands)

    def _compute(self, kernel: Kernel, job: Job, operands: list[Any]) -> list[Value]:
        device, account = self._device, job.account
        needs_dense = self._op.effect is Effect.DENSE_VIEW
        if needs_dense and not device.is_dense(operands[0].array, self._order):
            operands = [self._made_dense(job, operands[0]), *operands[1:]]
        arrays = [x.array if type(x) is Value else x for x in operands]
        try:
            reserved = Value(account, specs.UNKNOWN, self._nbytes)
        except OutOfMemoryError:
            if self._op.effect is Effect.NEW and device.is_in_host_memory:
                raise DeclinedError from None  # NumPy's need is known exactly, and may be less
            raise
        try:
            results = kernel(*arrays)
        finally:
            del reserved
        values = []
        for spec, result in zip(self._outputs, results, strict=True):
            spec = _as_it_came_out(spec, result)
            shares = [type(x) is Value and device.shares_memory(result, x.array) for x in operands]
            if self._is_view and shares[0]:
                value = Value(account, spec, 0, operands[0].base or operands[0])
            else:
                value = Value(account, spec, counted_bytes(spec))
                result = device.copy(result, None) if any(shares) else result
            value.array = result
            values.append(value)
        return values

    def _made_dense(self, job: Job, source: Value) -> Value:
        dense = steps.copy(job, source, self._order)
        # A library lays a result out as it likes, and every view of it would cost a copy.
        owns_buffer = source.base is None and self._device.is_writable(source)
        if owns_buffer and self._order == source.spec.order:
            source.array = dense.array
            return source
        return dense

    def _update(self, kernel: Kernel, job: Job, operands: list[Any]) -> list[Value]:
        is_dense = self._device.is_dense(operands[0].array, self._order)
        target = steps.claim_target(job, operands, self._order, is_dense)
        rest = [x.array if type(x) is Value else x for x in operands[1:]]
        [target.array] = kernel(target.array, *rest)
        return [target]

    @functools.cached_property
    def _numpy_step(self) -> Step:
        return HOST.prepare_with_numpy(self._op, self._attrs, *self._plain)

    def through_numpy(self, job: Job, operands: list[Any]) -> list[Value]:
        device = self._device
        device.check_fallback(self._op, *self._plain)
        with device.allocating():
            local = [moving.on_host(x, job.account) if type(x) is Value else x for x in operands]
            results = self._numpy_step.run(job, local)
            device.fallbacks[self._op.name] += 1
            owned = [x if x.base is None else steps.copy(job, x) for x in results]
            return [moving.to_device(x, device) for x in owned]


def _as_it_came_out(spec: Spec, result: Any) -> Spec:
    """The rule has the last word: the client has already told its user."""
    shape = tuple(result.shape)
    if shape == spec.shape and spec.is_known:
        return spec
    if spec.is_known or not shapes.compatible(shape, spec.shape):
        raise Error(f"the kernel gave shape {shape}, and the rule {spec.shape}")
    dtype = result.dtype if spec.dtype is None else spec.dtype  # a pack's op may leave it open
    return specs.dense(shape, dtype)._replace(form=spec.form, device=spec.device)
