"""Ops that compute nothing themselves."""

from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops._op import Body, Effect, op
from teletensor_protocol.specs import Spec


@op(effect=Effect.FORWARD)
def identity(x: Spec) -> Spec:
    return x


@op(effect=Effect.FORWARD)
def identity_n(*inputs: Spec) -> list[Spec]:
    return list(inputs)


@op(effect=Effect.FORWARD)
def stop_gradient(x: Spec) -> Spec:
    return x


@op(effect=Effect.FORWARD)
def or_else(x: Spec, fallback: Spec) -> Spec:
    """x or, if it could not be computed, the fallback."""
    if x[:2] != fallback[:2]:
        raise InvalidValueError(f"{fallback.describe()} cannot stand in for {x.describe()}")
    return x


@op("assert")
def assert_(condition: Spec, *data: Spec, message: str = "") -> list[Spec]:
    """Fails, showing `data`, unless every element of `condition` is true."""
    return []


@op(effect=Effect.CALL)
def call(*inputs: Spec, function: Body) -> list[Spec]:
    return function.infer(inputs)
