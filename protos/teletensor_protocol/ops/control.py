"""Ops that compute nothing themselves."""

from collections.abc import Sequence

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.errors import (
    FailedAssertionError,
    InvalidTypeError,
    InvalidValueError,
    quote,
)
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._op import Body, op
from teletensor_protocol.ops._traits import Effect, can_raise
from teletensor_protocol.specs import Spec


@op(effect=Effect.FORWARD, takes_any_shape=True)
def identity(x: Spec) -> Spec:
    return x


@op(effect=Effect.FORWARD)
def identity_n(*inputs: Spec) -> list[Spec]:
    return list(inputs)


@op(effect=Effect.FORWARD, takes_any_shape=True)
def stop_gradient(x: Spec) -> Spec:
    return x


REDUCTIONS = ("sum", "product", "minimum", "maximum", "mean")


@op(effect=Effect.FORWARD)
def all_reduce(x: Spec, *, reduction: str = "sum") -> Spec:
    """The client combines a parallel device's components. Any other device is a group of one."""
    if reduction not in REDUCTIONS:
        raise InvalidValueError(f"the reduction is one of {REDUCTIONS}, not {quote(reduction)}")
    if reduction == "mean" and x.dtype is not None and x.dtype.kind not in "fc":
        raise InvalidTypeError(f"a mean needs floats or complex numbers, not {x.dtype}")
    return x


@op(effect=Effect.FORWARD)
def or_else(x: Spec, fallback: Spec) -> Spec:
    """x or, if it could not be computed, the fallback. A shared fallback is given the result."""
    if x[:2] != fallback[:2]:
        raise InvalidValueError(f"{fallback.describe()} cannot stand in for {x.describe()}")
    return x


@op(effect=Effect.FORWARD)
def replace(*inputs: Spec, is_variable: bool = False) -> list[Spec]:
    """New values, then as many old ones. It gives the new; a failure keeps the old for `Recover`.

    The gradient of a variable's value goes to the one before it.
    """
    count, is_odd = divmod(len(inputs), 2)
    if is_odd:
        raise InvalidValueError("takes an old value for each new one")
    for new, old in zip(inputs, inputs[count:], strict=False):
        check_same(new, old, f"{new.describe()} cannot replace {old.describe()}")
    return list(inputs[count:])


@op(effect=Effect.FORWARD)
def custom_gradient(
    *inputs: Spec, results: int, gives: Ints, unexplained: Ints, backward: Body
) -> list[Spec]:
    """Its first `results` inputs, with `backward` for their gradient.

    That takes their gradients and the last inputs, and gives the gradients of the inputs at
    `gives`. The results also depend on the inputs at `unexplained`, which it leaves out.
    """
    if not 0 <= results <= len(inputs) or not set(gives + unexplained) <= set(range(len(inputs))):
        raise InvalidValueError(f"its attributes do not fit {len(inputs)} inputs")
    return list(inputs[:results])


@op("assert", accepts=dtypes.ANY_KIND, raises=can_raise(FailedAssertionError))
def assert_(condition: Spec, *data: Spec, message: str = "") -> list[Spec]:
    """Fails, showing `data`, unless every element of `condition` is true."""
    return []


@op(effect=Effect.CALL, raises=lambda _, attrs: attrs["function"].errors)
def call(*inputs: Spec, function: Body) -> list[Spec]:
    return function.infer(inputs)


@op(effect=Effect.CALL, raises=lambda _, attrs: attrs["then"].errors + attrs["otherwise"].errors)
def if_else(condition: Spec, *inputs: Spec, then: Body, otherwise: Body) -> list[Spec]:
    """Calls one of the two functions."""
    check_condition(condition)
    first, second = then.infer(inputs), otherwise.infer(inputs)
    if len(first) != len(second):
        raise InvalidValueError(f"the branches give {len(first)} and {len(second)} results")
    return list(map(either, first, second))


@op(effect=Effect.CALL, raises=lambda _, attrs: attrs["body"].errors)
def while_loop(condition: Spec, *inputs: Spec, body: Body) -> list[Spec]:
    """Calls `body` while the condition holds; gives the number of calls and the last values.

    `body` gives the next condition, and the next values of as many of the first inputs as change.
    """
    check_condition(condition)
    return [specs.computed((), dtypes.INT64), *_carried_specs(inputs, body)]


def _carried_specs(inputs: Sequence[Spec], body: Body) -> list[Spec]:
    """What holds of a loop's changing values in every turn."""
    while True:
        results = body.infer(inputs)
        if not 1 <= len(results) <= len(inputs) + 1:
            raise InvalidValueError(f"a body of {len(inputs)} inputs gives {len(results)} results")
        condition, *following = results
        check_condition(condition)
        rest = inputs[len(following) :]
        body.infer([*following, *rest])  # it has to accept its own results
        carried = list(map(either, inputs, following))
        if all(a.describe() == b.describe() for a, b in zip(carried, inputs, strict=False)):
            return carried
        inputs = [*carried, *rest]


def check_condition(condition: Spec) -> None:
    if not set(condition.shape or ()) <= {1, None}:
        raise InvalidValueError(
            f"a condition is one value, not an array of shape {condition.shape}: use any() or all()"
        )


def check_same(a: Spec, b: Spec, message: str) -> None:
    """That two arrays may have the same dtype and shape."""
    if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
        raise InvalidTypeError(message)
    if not shapes.compatible(a.shape, b.shape):
        raise InvalidValueError(message)


def either(a: Spec, b: Spec) -> Spec:
    """What is known of an array that may be one or the other."""
    check_same(a._replace(shape=None), b, f"a result may be {a.dtype} or {b.dtype}")
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    spec = specs.dense(shape, None if b.dtype is None else a.dtype)
    return spec._replace(form=a.form) if a.form == b.form and spec.is_known else spec
