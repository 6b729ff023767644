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
        _map_specs(results, promised.append)
        keywords = {"name": name, "arguments": text, "results": declared.write(promised)}
        attrs = attributes.bind(ops.packs.pack_op, {**keywords, "has_gradient": has_gradient})
        handles = iter(apply_on(choose_target(inputs), ops.packs.pack_op, attrs, inputs))
    except Error as error:
        hide_own_frames(error)
        raise
    return _map_specs(results, lambda _: next(handles))


def _map_specs(nest: Any, replace: Callable[[Spec], Any]) -> Any:
    if nest is None or isinstance(nest, Spec):
        return nest and replace(nest)
    if isinstance(nest, dict):
        replaced = {key: _map_specs(nest[key], replace) for key in sorted(nest)}
        return {key: replaced[key] for key in nest}
    return getattr(type(nest), "_make", type(nest))([_map_specs(x, replace) for x in nest])
