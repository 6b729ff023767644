"""Ops that compute nothing themselves."""

from teletensor_protocol.ops._op import Body, Effect, op
from teletensor_protocol.specs import Spec


@op(effect=Effect.FORWARD)
def identity(x: Spec) -> Spec:
    return x


@op(effect=Effect.FORWARD)
def identity_n(*inputs: Spec) -> list[Spec]:
    return list(inputs)


@op("assert")
def assert_(condition: Spec, *data: Spec, message: str = "") -> list[Spec]:
    """Fails, showing `data`, unless every element of `condition` is true."""
    return []


@op(effect=Effect.CALL)
def call(*inputs: Spec, function: Body) -> list[Spec]:
    return function.infer(inputs)
