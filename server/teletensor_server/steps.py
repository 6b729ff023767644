"""Turns an op and its input specs into a step that can run many times."""

import functools
import weakref
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, functions, shapes, specs, tensors
from teletensor_protocol.errors import CancelledError, Error, quote, translate
from teletensor_protocol.functions import Function, Ref
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import NAMED_INPUTS, Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server import kernels
from teletensor_server.kernels import Kernel
from teletensor_server.memory import Account, Value

_MAX_PREPARED_SIGNATURES = 64


def _count_held_by_list() -> int:
    """The reference count of `operands[0]` if nothing else holds it. Python does not promise it."""
    operands = [object()]
    return getrefcount(operands[0])


_SOLE_REFERENCE = _count_held_by_list()


class Job:
    """A batch or a plain call, on its way through an attachment's queue."""

    def __init__(self, account: Account, cancelled: bool) -> None:
        self.account = account
        self.cancelled = cancelled


# Takes Values and Python scalars. The caller keeps no other reference to an operand that
# it has no more use for, so that an update can take over its buffer.
Runner: TypeAlias = Callable[[Job, list[Any]], list[Value]]


class Step(NamedTuple):
    op: Op
    outputs: list[Spec]
    run: Runner
    kernel: Kernel | None = None  # with its attributes, if it only needs the inputs' arrays


def specs_of(operands: Sequence[Any]) -> list[Spec]:
    return [specs.SCALAR_SPECS.get(type(x)) or x.spec for x in operands]


def prepare(op: Op, attrs: Attrs, inputs: Sequence[Spec]) -> Step:
    if not all(x.is_known for x in inputs):  # in a function, after a shape that depends on data
        return Step(op, op.infer(inputs, attrs), _preparing_late(op, attrs))
    options = dict(attrs)
    if op.effect is Effect.CALL:
        return _prepare_call(op, options["function"], inputs)
    outputs = op.infer(inputs, attrs)
    if op.effect is Effect.FORWARD:
        return Step(op, outputs, lambda job, operands: operands[: len(outputs)])
    kernel = _with_attrs(op, attrs)
    if op.effect is Effect.UPDATE:
        return Step(op, outputs, _updating(kernel, options.get("order")))
    if op.effect is Effect.NEW:
        if not all(x.is_known for x in outputs):
            return Step(op, outputs, _allocating_late(kernel, outputs))
        if len(outputs) == 1 and len(inputs) in (1, 2):
            return Step(op, outputs, _allocating_one(kernel, inputs, outputs[0]), kernel)
        return Step(op, outputs, _allocating(kernel, outputs))
    row_major = tuple(range(len(inputs[0].shape)))
    order = options.get("order", row_major) if op.effect is Effect.DENSE_VIEW else None
    return Step(op, outputs, _viewing(kernel, outputs, order), kernel)


def _with_attrs(op: Op, attrs: Attrs) -> Kernel:
    kernel = kernels.KERNELS[op]
    if NAMED_INPUTS not in dict(attrs):
        return functools.partial(kernel, **dict(attrs)) if attrs else kernel

    def call(*arrays: Any) -> Any:
        positional, keywords = op.arguments(arrays, attrs)
        return kernel(*positional, **keywords)

    return call


def _preparing_late(op: Op, attrs: Attrs) -> Runner:
    @functools.lru_cache(_MAX_PREPARED_SIGNATURES)
    def step_for(*inputs: Spec) -> Step:
        return prepare(op, attrs, inputs)

    return lambda job, operands: step_for(*specs_of(operands)).run(job, operands)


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


def _allocating_late(kernel: Kernel, outputs: list[Spec]) -> Runner:
    """For results whose size depends on data. Their memory can only be counted afterwards."""

    def run(job: Job, operands: list[Any]) -> list[Value]:
        results = kernel(*[x.array if type(x) is Value else x for x in operands])
        values = []
        for vague, result in zip(outputs, [results] if len(outputs) == 1 else results, strict=True):
            array = np.asarray(result, vague.dtype)
            if not shapes.compatible(array.shape, vague.shape):
                raise Error(f"the kernel gave shape {array.shape}, and the rule {vague.shape}")
            spec = tensors.spec_of(array, dtypes.canonical(array.dtype))._replace(form=vague.form)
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
            if getrefcount(operands[i]) == _SOLE_REFERENCE:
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
            dense = _copy(job, source, order)
            if source.base is None and getrefcount(source.array) == _SOLE_REFERENCE:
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
                operands[i] = _copy(job, operands[i])  # else `x[i] = x[j]` would copy all of x
        is_alone = getrefcount(operands[0]) == _SOLE_REFERENCE
        target, *rest = operands
        owns_buffer = target.base is None and target.array.flags.writeable
        if not (is_alone and owns_buffer and (order is None or _is_dense(target, order))):
            target = _copy(job, target, order)
        kernel(target.array, *[x.array if type(x) is Value else x for x in rest])
        return [target]

    return run


def _is_dense(value: Value, order: Ints | None) -> bool:
    return bool(value.array.transpose(order).flags.c_contiguous)


def _copy(job: Job, source: Value, order: Ints | None = None) -> Value:
    value = Value(job.account, source.spec, source.array.nbytes)
    value.array = kernels.copy(source.array, order=order)
    return value


class _Instruction(NamedTuple):
    name: str
    step: Step
    inputs: list[int]  # these three are slots in a call's frame
    outputs: list[int]
    last_uses: list[int]


_prepared: weakref.WeakKeyDictionary[Function, dict[tuple[Any, ...], Step]]
_prepared = weakref.WeakKeyDictionary()


def _prepare_call(op: Op, function: Function, inputs: Sequence[Spec]) -> Step:
    cache = _prepared.setdefault(function, {})
    signature = tuple([(x.shape, x.dtype, x.form == specs.PYTHON_SCALAR) for x in inputs])
    step = cache.get(signature)
    if step is None:
        outputs = op.infer(inputs, (("function", function),))
        if len(cache) >= _MAX_PREPARED_SIGNATURES:
            cache.clear()
        step = cache[signature] = Step(op, outputs, _link(function, inputs))
    return step


def _link(function: Function, inputs: Sequence[Spec]) -> Runner:
    """Gives each value in the body a slot, and finds where it can be freed."""
    known = {Ref(name, 0): x for name, x in zip(function.parameters, inputs, strict=True)}
    slots = {ref: slot for slot, ref in enumerate(known)}
    blank_frame: list[Any] = [None] * len(slots)

    def new_slot(content: Any = None) -> int:
        blank_frame.append(content)
        return len(blank_frame) - 1

    program: list[_Instruction] = []
    last_user: dict[int, _Instruction] = {}
    for node in function.nodes:
        step = prepare(node.op, node.attrs, functions.input_specs(node, known))
        reads = [slots[x] if isinstance(x, Ref) else new_slot(x) for x in node.inputs]
        writes = [new_slot() for _ in step.outputs]
        for index, (slot, spec) in enumerate(zip(writes, step.outputs, strict=True)):
            slots[Ref(node.name, index)], known[Ref(node.name, index)] = slot, spec
        program.append(_Instruction(node.name, step, reads, writes, []))
        last_user.update(dict.fromkeys(reads + writes, program[-1]))
    results = [slots[ref] for ref in function.results]
    for slot in last_user.keys() - set(results):
        last_user[slot].last_uses.append(slot)
    return functools.partial(_run_body, function.name, program, blank_frame, results)


def _run_body(
    function_name: str,
    program: list[_Instruction],
    blank_frame: list[Any],
    results: list[int],
    job: Job,
    arguments: list[Any],
) -> list[Value]:
    frame = arguments + blank_frame[len(arguments) :]
    for name, step, inputs, outputs, last_uses in program:
        if job.cancelled:
            raise CancelledError(f"function {quote(function_name)} was cancelled")
        operands = []
        for slot in inputs:  # before Python 3.12, a comprehension costs a call
            operands.append(frame[slot])
        for slot in last_uses:
            frame[slot] = None
        try:
            values = step.run(job, operands)
        except Exception as error:
            where = f"function {quote(function_name)}: node {quote(name)}"
            raise translate(describe_failure(error, step.op), where) from None
        for index, slot in enumerate(outputs):
            if slot not in last_uses:
                frame[slot] = values[index]
        del operands, values
    # A view would keep its whole base alive, behind a handle that is no view.
    return [x if x.base is None else _copy(job, x) for x in map(frame.__getitem__, results)]
