"""Runs the commonest records of a batch in one call, with no lists built on the way.

A shortcut serves a numbered op with one or two inputs and one output, for as long as its
inputs keep their specs. On small arrays the interpreter costs more than the kernel.
"""

from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import ops
from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.engine import steps
from teletensor_server.engine.steps import Step
from teletensor_server.runtime.memory import Account, Value

# How far a shortcut reads past a record's inputs, looking for frees.
LOOKAHEAD = 2

# Takes an account, the operands by source and word, the code, and where the inputs start.
# Gives None if an input is missing, failed or of another spec.
Shortcut: TypeAlias = Callable[[Account, Sequence[Any], list[int], int], Value | None]


def _count_held_by_table() -> int:
    """The reference count that a shortcut sees for a Value that only the table holds."""
    table = {0: object()}
    value = table[0]
    return getrefcount(value)


_HELD_BY_TABLE = _count_held_by_table()


def find(step: Step, inputs: Sequence[Spec], sources: Sequence[int]) -> Shortcut | None:
    if step.kernel is None or len(step.outputs) != 1 or pb.Define.SCALAR in sources:
        return None
    if step.op.effect is Effect.VIEW and step.op is not ops.manipulation.unstack:
        return _view(step.kernel, inputs[0], step.outputs[0])
    if step.op.effect is Effect.NEW and len(inputs) in (1, 2):
        return _compute(step.kernel, inputs, step.outputs[0], sources)
    return None


def _view(kernel: Callable[..., Any], x_spec: Spec, spec: Spec) -> Shortcut:
    def run(account: Account, tables: Sequence[Any], code: list[int], at: int) -> Value | None:
        x = tables[0].get(code[at])
        if x is None or x.spec != x_spec:
            return None
        value = Value(account, spec, 0, x.base or x)
        value.array = kernel(x.array)
        return value

    return run


def _compute(
    kernel: Callable[..., Any], inputs: Sequence[Spec], spec: Spec, sources: Sequence[int]
) -> Shortcut:
    nbytes, shape, dtype, ndarray = spec.nbytes, spec.shape, spec.dtype, np.ndarray
    arity, x_spec, y_spec = len(inputs), inputs[0], inputs[-1]
    x_source, y_source = sources[0], sources[-1]  # 0 is a tensor
    donors = steps.donors(kernel, inputs, spec)
    x_fits, y_fits = 0 in donors, 1 in donors

    def run(account: Account, tables: Sequence[Any], code: list[int], at: int) -> Value | None:
        value = None
        frees = code[at + arity], code[at + arity + 1]
        if x_source:
            a = tables[x_source][code[at]]
        else:
            x = tables[0].get(code[at])
            if x is None or x.spec != x_spec:
                return None
            a = x.array
            if x_fits and -code[at] in frees and getrefcount(x) == _HELD_BY_TABLE:
                value = x
        if arity == 1:
            b = None
        elif y_source:
            b = tables[y_source][code[at + 1]]
        else:
            y = tables[0].get(code[at + 1])
            if y is None or y.spec != y_spec:
                return None
            b = y.array
            if y_fits and -code[at + 1] in frees and getrefcount(y) == _HELD_BY_TABLE:
                value = y
        # The second word is a free only if the first is one too.
        if value and frees[0] < 0 and value.base is None and value.array.flags.writeable:
            kernel(a, value.array) if arity == 1 else kernel(a, b, out=value.array)
            return value  # type: ignore[no-any-return]
        value = Value(account, spec, nbytes)
        result = kernel(a) if arity == 1 else kernel(a, b)
        is_exact = type(result) is ndarray and result.dtype is dtype and result.shape == shape
        value.array = result if is_exact else steps.conform(result, spec)
        return value

    return run
