"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from teletensor_protocol.errors import InvalidValueError, quote

# None is a leaf. Anything else is a type, a dict's keys, its default or the rest of a `Node`, and
# the children. It is made of plain tuples, since each call of a traced function hashes a new one.
Structure: TypeAlias = tuple[type, tuple[Any, ...] | None, Any, tuple["Structure", ...]] | None

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)


class Node:
    """An object of handles, such as a sparse array, that `flatten` takes apart. It is no nest."""

    __slots__ = ()

    def _split(self) -> tuple[list[Any], Hashable]:
        """Its handles, and the rest."""
        raise NotImplementedError

    @classmethod
    def _joined(cls, handles: list[Any], rest: Any) -> "Node":
        raise NotImplementedError

    def _state(self) -> tuple[Any, ...]:
        """The objects that it has now, of those that can be replaced."""
        return ()

    def _take_state(self, other: Any) -> None:
        raise NotImplementedError


def is_node(x: Any) -> bool:
    return issubclass(type(x), Node)  # a failing `isinstance` is slow on a handle


def _is_sequence(x: Any) -> bool:
    return type(x) in (tuple, list) or (isinstance(x, tuple) and hasattr(x, "_make"))


def is_nest(x: Any) -> bool:
    return type(x) in _DICTS or _is_sequence(x)


def one_level(nest: Any) -> tuple[list[Any], Structure]:
    """As `flatten`, with each child as a leaf."""
    if is_node(nest):
        handles, rest = nest._split()
        return handles, (type(nest), None, rest, (None,) * len(handles))
    if type(nest) not in _DICTS:
        return list(nest), (type(nest), None, None, (None,) * len(nest))
    default = getattr(nest, "default_factory", None)
    return list(nest.values()), (type(nest), tuple(nest), default, (None,) * len(nest))


def nodes(tree: Any) -> list[Any]:
    """Its nests and its leaves, in an order that depends only on the structure."""
    found = [tree]
    for x in found:
        if is_nest(x):
            found += x.values() if isinstance(x, dict) else x
    return found


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    try:
        return leaves, _collect(tree, leaves)
    except RecursionError:
        raise InvalidValueError("a list or dict holds itself, or is nested too deeply") from None


def _collect(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind in _DICTS:
        children = tuple([_collect(child, leaves) for child in tree.values()])
        return kind, tuple(tree), getattr(tree, "default_factory", None), children
    if isinstance(tree, (tuple, list)) and _is_sequence(tree):
        return kind, None, None, tuple([_collect(child, leaves) for child in tree])
    if issubclass(kind, Node):
        handles, structure = one_level(tree)
        leaves += handles
        return structure
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, default, children = structure
    built = [next(leaves) if child is None else _build(child, leaves) for child in children]
    if keys is None:
        if issubclass(kind, Node):
            return kind._joined(built, default)
        make: Any = getattr(kind, "_make", kind)
        return make(built)
    items = zip(keys, built, strict=True)
    return kind(default, items) if kind is collections.defaultdict else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def leaves_like(structure: Structure, tree: Any) -> list[Any]:
    """What `tree` has where the structure has leaves.

    A list can stand for a tuple, and a dict's keys can come in any order.
    """
    if structure is None:
        return [tree]
    kind, keys, _, children = structure
    if issubclass(kind, Node):
        parts, found = one_level(tree) if is_node(tree) else ([], None)
        if found != structure:
            raise InvalidValueError(f"expected a {kind.__name__} of the same shape as before")
    elif keys is None and _is_sequence(tree) and len(tree) == len(children):
        parts = tree
    elif keys is not None and isinstance(tree, Mapping) and tree.keys() == set(keys):
        parts = [tree[key] for key in keys]
    else:
        raise InvalidValueError(
            f"expected {_describe(structure)}, not {_describe(flatten(tree)[1])}"
        )
    return [
        x for child, part in zip(children, parts, strict=True) for x in leaves_like(child, part)
    ]


def _describe(structure: Structure) -> str:
    if structure is None:
        return "a single value"
    kind, keys, _, children = structure
    contents = f"of {len(children)}" if keys is None else f"with the keys {quote(list(keys))}"
    return f"a {kind.__name__} {contents}"
