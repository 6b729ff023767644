"""The errors that an op can meet in its inputs' values, once its rule has accepted their specs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, specs
from teletensor_protocol.dtypes import Scalar
from teletensor_protocol.errors import (
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    NumberOverflowError,
    RemoteFloatingPointError,
    RemoteRuntimeWarning,
)
from teletensor_protocol.ops import CATALOGUE, ERRSTATE, Attrs, Effect, Op
from teletensor_protocol.ops._traits import Errors as Errors
from teletensor_protocol.ops._traits import Signals, may_be
from teletensor_protocol.specs import Spec

# Ends the name of a condition in `errstate` that is to fail as a RuntimeWarning.
AS_WARNING = ":warning"


def errors_of(op: Op, attrs: Attrs, operands: Sequence[Spec | Scalar]) -> Errors:
    """Want of memory is left out, since any op can meet that."""
    options, inputs = dict(attrs), list(map(_spec_of, operands))
    found = list(op.raises(inputs, options))
    for condition in options.get(ERRSTATE, ()):
        found.append(
            RemoteRuntimeWarning if condition.endswith(AS_WARNING) else RemoteFloatingPointError
        )
    if op.reference and any(type(x) is int and not _fits(x, inputs) for x in operands):
        found.append(NumberOverflowError)  # such an op has no probe
    if may_overflow(op, inputs):
        found.append(NumberOverflowError)
    if not all(x.is_known for x in inputs):  # the rule has only guessed
        has_one_array = sum(x.shape != () for x in inputs) == 1
        if not (has_one_array and _takes_any_shape(op, options)):
            found += [InvalidValueError, InvalidIndexError]
        if any(x.dtype is None for x in inputs):
            found.append(InvalidTypeError)
    return tuple(dict.fromkeys(found))


def may_overflow(op: Op, inputs: Sequence[Spec]) -> bool:
    """Newer versions of NumPy raise, halfway, if a time does not fit the unit of a result."""
    if op.effect not in (Effect.NEW, Effect.UPDATE):
        return False
    times = {x.dtype for x in inputs if dtypes.is_time(x.dtype)}
    return len(times) > (op.signals is Signals.NEVER)


def _spec_of(x: Any) -> Spec:
    if isinstance(x, Spec):
        return x
    spec = specs.SCALAR_SPECS[type(x)]
    return spec._replace(form=specs.NUMPY_SCALAR) if type(x) is int and x < 0 else spec


def _fits(number: int, inputs: Sequence[Spec]) -> bool:
    kinds = [np.iinfo(x.dtype) for x in inputs if x.dtype is not None and x.dtype.kind in "iu"]
    return all(kind.min <= number <= kind.max for kind in kinds)


def _takes_any_shape(op: Op, attrs: dict[str, Any]) -> bool:
    if callable(op.takes_any_shape):
        return op.takes_any_shape(attrs)
    return op.takes_any_shape or (op.is_elementwise and not op.optional_inputs)


def can_signal(op: Op, attrs: Attrs, inputs: Sequence[Spec]) -> bool:
    """Whether `np.errstate` may bear on the op."""
    if op.effect not in (Effect.NEW, Effect.UPDATE) or op.signals is Signals.NEVER:
        return False
    combine = dict(attrs).get("combine", "")
    if op.effect is Effect.UPDATE and not combine:  # an assignment, which may be a cast
        return may_be(inputs[2], "fc") and inputs[2].dtype != inputs[0].dtype
    kinds = {"f" if x.dtype is None else dtypes.KINDS[x.dtype] for x in op.infer(inputs, attrs)}
    if kinds <= {"b"}:
        return False
    if not kinds.isdisjoint("fc" + dtypes.TIMES) or any(may_be(x, "fc") for x in inputs):
        return True
    if op.signals is Signals.SCALARS:
        return all(x.form != specs.ARRAY for x in inputs)
    return CATALOGUE.get(combine, op).signals is Signals.INTEGERS
