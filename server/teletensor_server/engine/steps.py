"""Turns an op and its input specs into a step that can run many times."""

from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.errors import Error, OutOfMemoryError, translate
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels, scratch
from teletensor_server.backends.on_numpy.kernels import Kernel
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, counted_bytes, reserving


def _count_held_by_list() -> int:
    """The reference count of `operands[0]` if nothing else holds it. Python does not promise it."""
    operands = [object()]
    return getrefcount(operands[0])


SOLE_REFERENCE = _count_held_by_list()


# Takes Values and Python scalars. The caller keeps no other reference to an operand that
# it has no more use for, so that an update can take over its buffer. The list may be emptied.
Runner: TypeAlias = Callable[[Job, list[Any]], list[Value]]


class Step(NamedTuple):
    op: Op
    outputs: list[Spec]
    run: Runner
    kernel: Kernel | None = None  # with its attributes, if it only needs the inputs' arrays
    role: Any = None  # its `FusionTraits` in fusion, if it has one


def specs_of(operands: Sequence[Any]) -> list[Spec]:
    return [
        x.spec if type(x) is Value else specs.SCALAR_SPECS.get(type(x)) or x.spec for x in operands
    ]


def prepare(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> Step:
    """With NumPy, for known inputs and an op that has a kernel. `programs.prepare` takes any."""
    options = dict(attrs)
    kernel = kernels.bind(op, attrs)
    if op.name in kernels.PADDING_WITH_OLD_BYTES and not inputs[0].nbytes:
        return Step(op, outputs, _allocating(lambda x: np.zeros(*outputs[0][:2]), outputs))
    if op.effect in (Effect.NEW, Effect.UPDATE):
        step = _computing(op, kernel, inputs, outputs, options.get("order"))
        peak = scratch.Peak(op, attrs, inputs, outputs)
        if not peak.may_be_large():
            return step
        # Without its kernel, so that no shortcut or run goes round the reservation.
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
    if len(outputs) == 1 and len(inputs) in (1, 2):
        return Step(op, outputs, _allocating_one(kernel, inputs, outputs[0]), kernel)
    return Step(op, outputs, _allocating(kernel, outputs), kernel)


def describe_failure(error: Exception, op: Op) -> Error:
    """The error of a step that ran, with the name of its op or function."""
    return translate(error, "" if op.effect is Effect.CALL else op.name)


def conform(result: Any, spec: Spec) -> Any:
    """The rule has the last word: the client has already told its user."""
    array = np.asarray(result, spec.dtype)
    if array.shape != spec.shape:
        raise Error(f"the kernel gave shape {array.shape}, and the rule {spec.shape}")
    return array


def _allocating(kernel: Kernel, outputs: list[Spec]) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        values = [Value(job.account, spec, spec.nbytes) for spec in outputs]
        results = kernel(*[x.array if type(x) is Value else x for x in operands])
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


def donors(kernel: Kernel, inputs: Sequence[Spec], output: Spec) -> list[int]:
    """The inputs that the kernel could write its result into, if nobody else can see them."""
    if not isinstance(kernel, np.ufunc) or kernel.signature or output.shape == ():
        return []
    return [index for index, x in enumerate(inputs) if x == output]


def _allocating_one(kernel: Kernel, inputs: Sequence[Spec], spec: Spec) -> Runner:
    """The same for one or two inputs and one output, which is most ops, without the loops."""
    nbytes, shape, dtype = spec.nbytes, spec.shape, spec.dtype
    candidates = donors(kernel, inputs, spec)
    is_unary = len(inputs) == 1
    is_array = [x.form != specs.PYTHON_SCALAR for x in inputs]

    def run(job: Job, operands: list[Any]) -> list[Value]:
        x = operands[0].array if is_array[0] else operands[0]
        y = None if is_unary else operands[1].array if is_array[1] else operands[1]
        for i in candidates:
            if getrefcount(operands[i]) == SOLE_REFERENCE:
                value = operands[i]
                if value.base is None and value.array.flags.writeable:
                    kernel(x, value.array) if is_unary else kernel(x, y, out=value.array)
                    return [value]
        value = Value(job.account, spec, nbytes)
        result = kernel(x) if is_unary else kernel(x, y)
        is_exact = type(result) is np.ndarray and result.dtype is dtype and result.shape == shape
        value.array = result if is_exact else conform(result, spec)
        return [value]

    return run


def _viewing(kernel: Kernel, outputs: list[Spec], order: Ints | None) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        source = operands[0]
        if order is not None and not _is_dense(source, order):
            dense = copy(job, source, order)
            if source.base is None and getrefcount(source.array) == SOLE_REFERENCE:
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
        for i in range(2, len(operands)):
            if type(operands[i]) is Value and operands[i].base is operands[0]:
                operands[i] = copy(job, operands[i])  # else `x[i] = x[j]` would copy all of x
        is_alone = getrefcount(operands[0]) == SOLE_REFERENCE
        target, *rest = operands
        owns_buffer = target.base is None and target.array.flags.writeable
        if not (is_alone and owns_buffer and (order is None or _is_dense(target, order))):
            target = copy(job, target, order)
        kernel(target.array, *[x.array if type(x) is Value else x for x in rest])
        return [target]

    return run


def _is_dense(value: Value, order: Ints | None) -> bool:
    return bool(value.array.transpose(order).flags.c_contiguous)


def copy(job: Job, source: Value, order: Ints | None = None) -> Value:
    value = Value(job.account, source.spec, counted_bytes(source.spec))
    device = source.spec.device
    value.array = (
        device.copy(source.array, order) if device else kernels.copy(source.array, order=order)
    )
    return value
