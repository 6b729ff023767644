"""Names for a definition's parameters and results, by which callers of the RPC `Call` know them."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from teletensor._tree import Structure

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def of_leaves(structure: Structure, path: str = "") -> Iterator[str]:
    """The keys, fields and positions that lead to each, as in "layers.0.bias"."""
    if structure is None:
        yield path
        return
    kind, keys, _, children = structure
    labels: Iterable[Any] = keys or getattr(kind, "_fields", None) or range(len(children))
    for position, (label, child) in enumerate(zip(labels, children, strict=True)):
        is_usable = isinstance(label, int) or (isinstance(label, str) and label.isprintable())
        step = str(label if is_usable else position)
        yield from of_leaves(child, f"{path}.{step}" if path else step)


def of_arguments(body: Callable[..., Any], structure: Structure) -> Iterator[str]:
    """`structure` is that of `(args, kwargs)`."""
    try:
        parameters = list(inspect.signature(body).parameters.values())
    except (TypeError, ValueError):  # a compiled function may have none
        parameters = []
    names = [x.name for x in parameters if x.kind in _POSITIONAL]
    rest = next((x.name for x in parameters if x.kind is x.VAR_POSITIONAL), "args")
    assert structure
    args, kwargs = structure[3]
    assert args
    for position, child in enumerate(args[3]):
        extra = position - len(names)
        yield from of_leaves(child, names[position] if extra < 0 else f"{rest}.{extra}")
    yield from of_leaves(kwargs)
