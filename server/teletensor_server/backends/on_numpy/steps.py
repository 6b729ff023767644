"""Prepares an op to run with NumPy, and counts what it allocates."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, ops, shapes, specs
from teletensor_protocol.errors import Error, OutOfMemoryError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels, scratch
from teletensor_server.backends.on_numpy.kernels import Kernel
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.ir.steps import Runner, Step
from teletensor_server.ir.windows import Window
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, can_reuse, counted_bytes, reserving

_PRODUCTS = (ops.linear_algebra.matmul, ops.linear_algebra.dot, ops.linear_algebra.inner_product)
_LONG_PRODUCT = 1 << 16  # in terms


def prepare(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> Step:
    """With NumPy, for known inputs and an op that has a kernel. `programs.prepare` takes any."""
    options = dict(attrs)
    kernel = kernels.bind(op, attrs)
    if op.pads_with_old_bytes and not inputs[0].nbytes:
        return Step(op, outputs, _allocating(lambda x: np.zeros(*outputs[0][:2]), outputs))
    if op.effect in (Effect.NEW, Effect.UPDATE):
        step = _computing(op, kernel, inputs, outputs, options.get("order"))
        peak = scratch.Peak(op, attrs, inputs, outputs)
        if not peak.may_be_large():
            return step
        # Without its kernel, so that no run goes round the reservation.
        if op.effect is Effect.NEW and step.kernel is None:
            return Step(op, outputs, _allocating_late(kernel, outputs, peak))
        return Step(op, outputs, _with_scratch(step.run, peak))
    row_major = tuple(range(len(inputs[0].shape)))
    order = options.get("order", row_major) if op.effect is Effect.DENSE_VIEW else None
    return Step(op, outputs, _viewing(kernel, outputs, order), kernel)


def with_threads(step: Step, attrs: Attrs, inputs: Sequence[Spec], options: Options) -> Step:
    """The same step, which first tries the op's threaded kernel if it is large and has one."""
    op, outputs = step.op, step.outputs
    if not options.is_on or op.effect is not Effect.NEW or op.is_elementwise:
        return step
    size = max((math.prod(x.shape) for x in (*inputs, *outputs) if x.is_known), default=0)
    if size < options.min_size and not is_long_half_product(op, inputs, outputs):
        return step
    from teletensor_server.backends.on_numpy import threaded  # not as the server starts

    kernel = threaded.bind(op, attrs, inputs, outputs, options)
    if kernel is None:
        return step

    def try_threads(job: Job, operands: list[Any]) -> list[Value] | None:
        results = kernel(job, [x.array if type(x) is Value else x for x in operands])
        return None if results is None else counted(job, outputs, results)

    def run(job: Job, operands: list[Any]) -> list[Value]:
        return try_threads(job, operands) or step.run(job, operands)

    return Step(op, outputs, run, try_threads=try_threads)


def is_long_half_product(op: Op, inputs: Sequence[Spec], outputs: list[Spec]) -> bool:
    """NumPy is so slow at these that they need a threaded kernel even on small arrays."""
    if op not in _PRODUCTS or outputs[0].dtype != np.float16 or not outputs[0].shape:
        return False
    return bool(math.prod((*outputs[0].shape, *inputs[0][0][-1:])) >= _LONG_PRODUCT)


def _computing(
    op: Op, kernel: Kernel, inputs: Sequence[Spec], outputs: list[Spec], order: Ints | None
) -> Step:
    if op.effect is Effect.UPDATE:
        return Step(op, outputs, _updating(kernel, order))
    if not all(x.is_known for x in outputs):
        return Step(op, outputs, _allocating_late(kernel, outputs))
    donors = []
    if len(outputs) == 1 and can_write_over(kernel, outputs[0]):
        donors = [index for index, x in enumerate(inputs) if x == outputs[0]]
    return Step(op, outputs, _allocating(kernel, outputs, donors), kernel)


def is_elementwise(kernel: Kernel | None) -> bool:
    return isinstance(kernel, np.ufunc) and not kernel.signature


def can_write_over(kernel: Kernel | None, result: Spec) -> bool:
    """Whether the kernel can put its result into an input of the same spec.

    On a single element NumPy would leave its vector code, which rounds complex products otherwise.
    """
    return is_elementwise(kernel) and math.prod(result.shape) > 1


def is_blas_product(kernel: Kernel, inputs: Sequence[Spec]) -> bool:
    """Whether `ndarray.dot` would make the same call to BLAS, with less to do before it."""
    if kernel is not np.matmul or inputs[0][1] != inputs[1][1] or inputs[0][1].char not in "fd":
        return False
    return all(
        len(shape) == 2 and min(shape) > 1 and strides in ((shape[1], 1), (1, shape[0]))
        for shape, _, strides, _, _ in inputs
    )


def conform(result: Any, spec: Spec) -> Any:
    """The rule has the last word: the client has already told its user."""
    array = np.asarray(result, spec.dtype)
    if array.shape != spec.shape:
        raise Error(f"the kernel gave shape {array.shape}, and the rule {spec.shape}")
    return array


def _allocating(kernel: Kernel, outputs: list[Spec], donors: Sequence[int] = ()) -> Runner:
    sizes = [(spec, spec.nbytes) for spec in outputs]

    def run(job: Job, operands: list[Any]) -> list[Value]:
        arrays = [x.array if type(x) is Value else x for x in operands]
        for index in donors:
            if can_reuse(operands, index):
                kernel(*arrays, out=arrays[index])
                return [operands[index]]
        values = [Value(job.account, spec, nbytes) for spec, nbytes in sizes]
        results = kernel(*arrays)
        for value, result in zip(values, [results] if len(values) == 1 else results, strict=True):
            value.array = conform(result, value.spec)
        return values

    return run


def reserve(job: Job, nbytes: int, *, is_for_results: bool = False) -> Value:
    try:
        return Value(job.account, specs.UNKNOWN, nbytes)
    except OutOfMemoryError:
        purpose = "" if is_for_results else " for its results and scratch space"
        raise job.account.refusal(nbytes, purpose) from None


def _with_scratch(runner: Runner, peak: scratch.Peak) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        nbytes = peak.nbytes(job.account, [x.array if type(x) is Value else x for x in operands])
        if nbytes == peak.result_bytes:
            return runner(job, operands)
        reserve(job, nbytes)  # so that a refusal names the whole need
        with reserving(job.account, nbytes - peak.result_bytes):
            return runner(job, operands)

    return run


def _allocating_late(
    kernel: Kernel, outputs: list[Spec], peak: scratch.Peak | None = None
) -> Runner:
    """For results whose size depends on data. Their true size takes the place of the estimate."""

    def run(job: Job, operands: list[Any]) -> list[Value]:
        arrays = [x.array if type(x) is Value else x for x in operands]
        if peak is None:
            results = kernel(*arrays)
        else:
            reserve(job, nbytes := peak.nbytes(job.account, arrays))
            with reserving(job.account, nbytes):
                results = kernel(*arrays)
        return counted(job, outputs, [results] if len(outputs) == 1 else results)

    return run


def counted(job: Job, outputs: list[Spec], results: Sequence[Any]) -> list[Value]:
    values = []
    for spec, result in zip(outputs, results, strict=True):
        array = np.asarray(result, spec.dtype)
        if not shapes.compatible(array.shape, spec.shape):
            raise Error(f"the kernel gave shape {array.shape}, and the rule {spec.shape}")
        if not spec.is_known:
            found = specs.spec_of(array, dtypes.canonical(array.dtype))
            spec = found._replace(form=spec.form, device=spec.device)
        values.append(Value(job.account, spec, spec.nbytes))
        values[-1].array = array
    return values


def _viewing(kernel: Kernel, outputs: list[Spec], order: Ints | None) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        source = operands[0]
        if order is not None and not _is_dense(source, order):
            dense = copy(job, source, order)
            if not source.is_viewed():
                source.array = dense.array  # or every view of it would cost a copy
            else:
                source = dense
        results = kernel(source.array, *operands[1:])
        values = []
        for index, spec in enumerate(outputs):
            value = Value(job.account, spec, 0, source.base or source)
            value.array = results[index] if type(results) is list else results
            values.append(value)
        return values

    return run


def _updating(kernel: Kernel, order: Ints | None) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        target = claim_target(job, operands, order, order is None or _is_dense(operands[0], order))
        kernel(target.array, *[x.array if type(x) is Value else x for x in operands[1:]])
        return [target]

    return run


def claim_target(job: Job, operands: list[Any], order: Ints | None, is_dense: bool) -> Value:
    """What an update writes into, on any device: its first operand, or else a copy of that."""
    for i in range(2, len(operands)):
        if type(operands[i]) is Value and operands[i].base is operands[0]:
            operands[i] = copy(job, operands[i])  # else `x[i] = x[j]` would copy all of x
    return operands[0] if is_dense and can_reuse(operands, 0) else copy(job, operands[0], order)


def _is_dense(value: Value, order: Ints | None) -> bool:
    return bool(value.array.transpose(order).flags.c_contiguous)


def cut(job: Job, base: Value, window: Window, offset: int) -> Value:
    """A window on a tensor, on the device that holds it."""
    step = _cutting(base.spec, window, offset == 0)
    [value] = step.run(job, [base, offset] if step.op.effect is Effect.DENSE_VIEW else [base])
    return copy(job, value) if window.is_element and value.base is not None else value


@functools.lru_cache(maxsize=1024)
def _cutting(base: Spec, window: Window, is_at_start: bool) -> Step:
    spec = window.spec_in(base)
    op, attrs = window.as_op(base, is_at_start=is_at_start)
    inputs = [base, specs.SCALAR_SPECS[int]][: len(op.inputs)]
    step: Step = (base.device.prepare if base.device else prepare)(op, attrs, inputs, [spec])
    return step


def copy(job: Job, source: Value, order: Ints | None = None) -> Value:
    value = Value(job.account, source.spec, counted_bytes(source.spec))
    device = source.spec.device
    value.array = (
        device.copy(source.array, order) if device else kernels.copy(source.array, order=order)
    )
    return value
