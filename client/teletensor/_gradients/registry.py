"""Which rule gives each op's gradient."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from teletensor._array.creation import zeros_like
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.python import user_rules
from teletensor_protocol import functions, ops
from teletensor_protocol.errors import AlreadyExistsError, InvalidValueError, NoGradientError
from teletensor_protocol.ops import Attrs, Op

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)


class Use(NamedTuple):
    """One op that ran, as the backward pass meets it."""

    op: Op
    attrs: Attrs
    inputs: list[Any]  # handles and Python scalars
    outputs: list[TensorHandle]
    gradients: list[TensorHandle | None]  # of the outputs
    needed: list[bool]  # for each input

    def gradients_or_zeros(self) -> list[TensorHandle]:
        """The gradient of each output, with zeros where none came."""
        pairs = zip(self.gradients, self.outputs, strict=True)
        return [zeros_like(y) if g is None else g for g, y in pairs]


# Gives each input's gradient, None, or a function that gives one of those.
JointRule: TypeAlias = Callable[[Use], Sequence[Any]]

# By the name of an op or a registered function. None says that the gradient stops there.
RULES: dict[str, JointRule | None] = {}
WITHOUT_RULE: set[str] = set()


def rule_of_function(function: functions.Function) -> JointRule | None:
    """The rule that a user has given to a registered function, in place of its body's."""
    is_named = not function.is_private and function.name not in ops.CATALOGUE
    return RULES.get(function.name) if is_named else None


def missing_rule(name: str, use: Use) -> Sequence[Any]:
    raise NoGradientError(
        f"{name} has no gradient rule. Give it one with tt.register_gradient({name!r}, rule) or "
        "tt.custom_gradient, or pass its input through tt.stop_gradient"
    )


def refuse_second(name: str) -> None:
    if name in RULES:
        raise AlreadyExistsError(
            f"{name} already has a gradient rule; use tt.custom_gradient to give one call another"
        )


def _add(name: str, rule: JointRule | None) -> None:
    refuse_second(name)
    RULES[name] = rule


def _apply(name: str, rule: Rule, use: Use) -> Sequence[Any]:
    """Calls a rule in the form that users write."""
    op = use.op
    positional, keywords = op.arguments(use.inputs, use.attrs if name == op.name else ())
    is_one = len(use.outputs) == 1
    g, y = (use.gradients[0], use.outputs[0]) if is_one else (use.gradients, use.outputs)
    result = rule(g, y, *positional, **keywords)
    given = result if type(result) in (tuple, list) else [result]
    count = len(positional)
    if len(given) > count + len(op.optional_inputs):
        raise InvalidValueError(
            f"the rule of {name} gave {len(given)} gradients for {count} inputs"
        )
    named = dict(use.attrs).get(ops.NAMED_INPUTS, ())
    positions = [*range(count), *(count + op.optional_inputs.index(key) for key in named)]
    for position, needed, label in zip(positions, use.needed, [*range(count), *named], strict=True):
        if needed and position >= len(given):
            raise NoGradientError(
                f"{name} has no gradient for its input {label}: pass that through "
                "tt.stop_gradient, or use tt.custom_gradient"
            )
    return [given[position] if position < len(given) else None for position in positions]


def gradient(*items: Any) -> Callable[[R], R]:
    """`gradient(op, rule)`, or `@gradient(op, ...)` on a rule. See `tt.register_gradient`."""

    def add(rule: R) -> R:
        for op in items:
            if isinstance(op, Op):
                _add(op.name, functools.partial(_apply, op.name, rule))
        return rule

    if not isinstance(items[-1], Op):
        add(items[-1])
    return add


def joint_gradient(op: Op) -> Callable[[JointRule], JointRule]:
    """For a rule that has to know beforehand which inputs need a gradient."""

    def add(rule: JointRule) -> JointRule:
        _add(op.name, rule)
        return rule

    return add


def no_gradient(*flat: Op) -> None:
    """For ops whose gradient is zero almost everywhere, or that take no floats."""
    for op in flat:
        _add(op.name, None)


def no_rule(*unsupported: Op) -> None:
    """For ops where a gradient is an error, until the user registers a rule."""
    WITHOUT_RULE.update(op.name for op in unsupported)


def add_users_rule(name: str, rule: Rule) -> None:
    _add(name, functools.partial(_apply, name, rule))
    user_rules[name] = rule
