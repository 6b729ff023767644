"""The ops of packs. A rule here, under the op's full name, comes before the pack's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from teletensor._gradients import registry
from teletensor._gradients.registry import Use, joint_gradient
from teletensor._handles.apply import apply_all
from teletensor_protocol import ops, specs
from teletensor_protocol.packs import arguments, results


@joint_gradient(ops.packs.pack_op)
def _pack_op(use: Use) -> Sequence[Any]:
    attrs = dict(use.attrs)
    name = attrs["name"]
    if "gradients" in attrs:
        return registry.missing_rule(f"the gradient of {name}", use)
    if rule := registry.RULES.get(name):
        return rule(use)
    if not attrs.get("has_gradient"):
        return registry.missing_rule(name, use)
    wanted = [i for i, needed in enumerate(use.needed) if needed]
    found = apply_all(
        ops.packs.pack_op,
        *use.inputs,
        *use.outputs,
        *use.gradients_or_zeros(),
        name=name,
        arguments=attrs.get("arguments"),
        # They may still have to be summed over what was broadcast.
        results=results.write([specs.UNKNOWN] * len(wanted)),
        gradients=tuple(wanted),
    )
    by_input = dict(zip(wanted, found, strict=True))
    return [by_input.get(i) for i in range(len(use.inputs))]


def pack_gradient(name: str) -> Callable[[Callable[..., Any]], None]:
    """For `rule(g, y, *args, **kwargs)`, which gives pairs of an argument and its gradient.

    A gradient may be a function that gives it, to be called only if it is needed.
    """

    def apply(rule: Callable[..., Any], use: Use) -> Sequence[Any]:
        args, kwargs = arguments.read(dict(use.attrs).get("arguments", ""), use.inputs)
        is_one = len(use.outputs) == 1
        g, y = (use.gradients[0], use.outputs[0]) if is_one else (use.gradients, use.outputs)
        by_input = {id(x): gradient for x, gradient in rule(g, y, *args, **kwargs)}
        for x, needed in zip(use.inputs, use.needed, strict=True):
            if needed and id(x) not in by_input:
                registry.missing_rule(f"an input of {name}", use)
        return [by_input.get(id(x)) for x in use.inputs]

    def add(rule: Callable[..., Any]) -> None:
        registry.RULES[name] = functools.partial(apply, rule)

    return add
