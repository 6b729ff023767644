"""Prepares an op to run with NumPy, and counts what it allocates."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.errors import Error, OutOfMemoryError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels, scratch
from teletensor_server.backends.on_numpy.kernels import Kernel
from teletensor_server.ir.steps import Runner, Step
from teletensor_server.ir.windows import Window
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, can_reuse, counted_bytes, reserving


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


def _check_room(job: Job, nbytes: int) -> None:
    try:
        Value(job.account, specs.UNKNOWN, nbytes)
    except OutOfMemoryError:
        raise job.account.refusal(nbytes, " for its results and scratch space") from None


def _with_scratch(runner: Runner, peak: scratch.Peak) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        nbytes = peak.nbytes(job.account, [x.array if type(x) is Value else x for x in operands])
        if nbytes == peak.result_bytes:
            return runner(job, operands)
        _check_room(job, nbytes)  # so that a refusal names the whole need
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
            _check_room(job, nbytes := peak.nbytes(job.account, arrays))
            with reserving(job.account, nbytes):
                results = kernel(*arrays)
        values = []
        for vague, result in zip(outputs, [results] if len(outputs) == 1 else results, strict=True):
            array = np.asarray(result, vague.dtype)
            if not shapes.compatible(array.shape, vague.shape):
                raise Error(f"the kernel gave shape {array.shape}, and the rule {vague.shape}")
            spec = specs.spec_of(array, dtypes.canonical(array.dtype))
            spec = spec._replace(form=vague.form, device=vague.device)
            values.append(Value(job.account, spec, spec.nbytes))
            values[-1].array = array
        return values

    return run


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
