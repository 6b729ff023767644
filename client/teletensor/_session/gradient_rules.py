"""`tt.register_gradient`, which takes any name that `ctx.execute` does."""

import functools
from typing import Any

from teletensor import _loading
from teletensor._gradients import registry
from teletensor._gradients.registry import Rule
from teletensor_protocol import functions
from teletensor_protocol.errors import AlreadyExistsError, InvalidTypeError, quote


def register_gradient(name: str, rule: Rule | None = None) -> Any:
    """Gives a rule to an op that has none, or to the registered function of that name.

    `rule(g, y, *inputs, **attrs)` gets the gradient of the output and the output, which are lists
    if there are several. It returns the input's gradient, or a tuple with one for each input.
    Without `rule` this is a decorator. A second rule for one name is a ValueError.
    """
    functions.check_name(name)
    registry.refuse_second(name)
    _refuse_tensorflow_op(name)
    if rule is None:
        return functools.partial(register_gradient, name)
    if not callable(rule):
        raise InvalidTypeError(f"a gradient rule is a function, not {quote(rule)}")
    registry.add_users_rule(name, rule)
    return rule


def _refuse_tensorflow_op(name: str) -> None:
    if not name[0].isupper():
        return
    _loading.preload("teletensor._tensorflow.ops")
    from teletensor._tensorflow.ops import OPS

    if name in OPS:
        raise AlreadyExistsError(
            f"{name} is one of TensorFlow's ops, and already has the gradient of the ops that it "
            "is made of; use tt.custom_gradient to give one call another"
        )
