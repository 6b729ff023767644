"""Issues a call to a pack's op, as a `pack_op`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from teletensor._core import attributes
from teletensor._core.values import Target
from teletensor._handles import views
from teletensor._handles.apply import apply_on, find_target
from teletensor._handles.handle import TensorHandle
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import ops
from teletensor_protocol.errors import Error, translating
from teletensor_protocol.packs import arguments
from teletensor_protocol.packs import results as declared
from teletensor_protocol.specs import Spec


def call(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    results: Any,
    *,
    has_gradient: bool = False,
    choose_target: Callable[[Sequence[Any]], Target] = find_target,
) -> Any:
    """`results` is a spec, or tuples, lists and dicts of specs and None, as the op returns them.

    It gives the same nest, with handles. A spec may leave its dtype, lengths or rank open.
    """
    inputs: list[Any] = []

    def as_input(x: Any) -> arguments.Input | None:
        if not (isinstance(x, TensorHandle) or hasattr(type(x), "__array__")):
            return None
        inputs.append(x if isinstance(x, TensorHandle | np.ndarray) else np.asarray(x))
        is_scalar = views.is_scalar(x) if isinstance(x, TensorHandle) else isinstance(x, np.generic)
        return arguments.Input(len(inputs) - 1, is_scalar)

    try:
        with translating(name.rpartition(".")[2]):
            text = arguments.write(args, kwargs, as_input)
        promised: list[Spec] = []
        map_specs(results, promised.append)
        keywords = {"name": name, "arguments": text, "results": declared.write(promised)}
        attrs = attributes.bind(ops.packs.pack_op, {**keywords, "has_gradient": has_gradient})
        handles = iter(apply_on(choose_target(inputs), ops.packs.pack_op, attrs, inputs))
    except Error as error:
        hide_own_frames(error)
        raise
    return map_specs(results, lambda _: next(handles))


def map_specs(nest: Any, change: Callable[[Any], Any]) -> Any:
    """Changes each member but None of nested tuples, lists and dicts, in the server's order."""
    if isinstance(nest, dict):
        changed = {key: map_specs(nest[key], change) for key in sorted(nest)}
        return {key: changed[key] for key in nest}
    if isinstance(nest, list | tuple) and not isinstance(nest, Spec):
        return getattr(type(nest), "_make", type(nest))([map_specs(x, change) for x in nest])
    return None if nest is None else change(nest)
