"""What a function does to the lists and dicts among its arguments, for each call to do too."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from teletensor import _tree
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.guards import ATOMS
from teletensor._tracing.watching import is_traced

# It makes a value from a call's nodes, followed by its arrays.
_Recipe: TypeAlias = Callable[[Sequence[Any]], Any]


def _entries(x: Any) -> list[Any]:
    if _tree.is_node(x):
        return list(x._state())
    return [*x, *x.values()] if isinstance(x, dict) else list(x)


def _constant(x: Any, sources: Sequence[Any]) -> Any:
    return x


def _nest(structure: _tree.Structure, parts: list[_Recipe], sources: Sequence[Any]) -> Any:
    return _tree.unflatten(structure, [make(sources) for make in parts])


def containers(nodes: Sequence[Any]) -> list[Any]:
    return [
        x for x in nodes if _tree.is_node(x) or (isinstance(x, list | dict) and _tree.is_nest(x))
    ]


class Before:
    """The copy of the arguments that the Python is about to be given."""

    def __init__(self, arguments: Any) -> None:
        self.nodes = _tree.nodes(arguments)
        self._entries = [(x, _entries(x)) for x in containers(self.nodes)]

    def changed(self) -> list[Any]:
        return [
            x
            for x, before in self._entries
            if len(now := _entries(x)) != len(before) or not all(map(operator.is_, now, before))
        ]


class Edits:
    def __init__(self, before: Before, is_outside: Callable[[Any], bool]) -> None:
        self.arrays: list[TensorHandle] = []  # the traced ones that it stores
        self.objects: list[Any] = []  # new ones, which two calls must not share
        self._count = len(before.nodes)
        self._positions = {id(x): index for index, x in enumerate(before.nodes)}
        self._is_outside: Any = is_outside
        self._contents = [(self._positions[id(x)], self._copy_of(x)) for x in before.changed()]
        self._positions, self._is_outside = {}, None
        self.exist = bool(self._contents)

    def _copy_of(self, nest: Any) -> _Recipe:
        children, structure = _tree.one_level(nest)
        return functools.partial(_nest, structure, list(map(self._recipe, children)))

    def _recipe(self, x: Any) -> _Recipe:
        if id(x) not in self._positions and is_traced(x):
            self._positions[id(x)] = self._count + len(self.arrays)
            self.arrays.append(x)
        if id(x) in self._positions:
            return operator.itemgetter(self._positions[id(x)])
        if not self._is_outside(x):
            if _tree.is_nest(x) or _tree.is_node(x):
                return self._copy_of(x)
            if not isinstance(x, (TensorHandle, *ATOMS)):
                self.objects.append(x)
        return functools.partial(_constant, x)

    def targets(self, nodes: Sequence[Any]) -> list[Any]:
        return [nodes[index] for index, _ in self._contents]

    def apply(self, nodes: Sequence[Any], arrays: Sequence[TensorHandle]) -> None:
        sources = [*nodes, *arrays]
        for index, make in self._contents:
            target, new = nodes[index], make(sources)
            if _tree.is_node(target):
                target._take_state(new)
                continue
            if isinstance(target, list):
                target[:] = new
                continue
            if list(target) != list(new)[: len(target)]:  # else a loop over it is not disturbed
                target.clear()
            target.update(new)
