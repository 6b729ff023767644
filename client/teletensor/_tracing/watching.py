"""Runs a function's Python once, and says whether that run can stand for later ones."""

import collections
import functools
import gc
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from teletensor import _tree
from teletensor._core.values import Cell, DeferredView
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import monitor, purity
from teletensor._tracing.findings import DRAWN, KEYS, SIZE, Seen
from teletensor._tracing.guard_builder import GuardBuilder
from teletensor._tracing.guards import ATOMS, MISSING, NUMBERS, Guards, same
from teletensor._tracing.purity import Doubt, Origin
from teletensor._tracing.python import run_body

_MAX_SEARCHED = 100_000
_STATE_REMEDY = "keep that in a tt.Variable, or do it outside"
_FILLS = Doubt("fills a cache", "do that outside")


def is_traced(x: Any) -> bool:
    """A variable that a function has made is given its value in another way."""
    if type(x) is not TensorHandle and not (_tree.is_node(x) and isinstance(x, TensorHandle)):
        return False
    if isinstance(x._view, DeferredView) and any(map(is_traced, x._view.inputs)):
        return True
    return type(x._cell) is Cell and not x._cell.value.owner.has_data


def traced_within(starts: Iterable[Any], known: Any = ()) -> list[TensorHandle]:
    """The traced handles that these objects hold, other than through those whose ids are known."""
    waiting, found = collections.deque(starts), []
    visited = set(map(id, waiting))
    while waiting and len(visited) < _MAX_SEARCHED:
        x = waiting.popleft()
        if isinstance(x, TensorHandle):
            found += [x] * is_traced(x)
        elif _tree.is_node(x):
            found += filter(is_traced, x._state())
        elif not isinstance(x, (type, types.ModuleType, *ATOMS)):
            if purity.origin_of(type(x).__module__) in (Origin.OWN, Origin.CONTEXT):
                continue
            is_function = isinstance(x, types.FunctionType)  # its globals lead everywhere
            for y in (x.__closure__, x.__defaults__) if is_function else gc.get_referents(x):
                if id(y) not in visited and (id(y) not in known or isinstance(y, TensorHandle)):
                    visited.add(id(y))
                    waiting.append(y)
    return found


class Watch:
    """Its attributes are set by `run`."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self._builder = GuardBuilder(roots)
        self._changed: set[tuple[int, Hashable]] = set()
        self.doubts: list[Doubt] = []
        self.kept: list[TensorHandle] = []  # traced handles that the Python has stored somewhere
        self.may_be_warming_up = False  # whether the function may only have been setting itself up

    def run(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        builder = self._builder
        result = monitor.run(builder, functools.partial(run_body, body, args, kwargs))
        for name in builder.unseen_closures():
            builder.doubt(Doubt(f"calls {name}, whose closure it cannot check", "call it by name"))
        self.kept = traced_within(builder.opaque, builder.reached)
        changes = list(dict.fromkeys(self._changes()))
        self.may_be_warming_up = any(x is not purity.DRAWS for x in changes)
        self.doubts = sorted([*changes, *builder.doubts], key=lambda x: not (x.acts or x.varies))
        self.kept = list({id(x): x for x in self.kept}.values())
        return result

    def _changes(self) -> Iterator[Doubt]:
        builder = self._builder
        for key, seen in builder.seen.items():
            if key[1] is SIZE or same(now := seen.guard(), seen.value):
                continue
            self._changed.add(key)
            holder, name = builder.reached.get(key[0]), key[1]
            if name is DRAWN:
                yield purity.DRAWS
                continue
            kept = traced_within([holder if name is KEYS else now], builder.reached)
            self.kept += kept
            if _is_fill(holder, name, seen, now):
                yield _FILLS._replace(varies=bool(kept))
            else:
                yield self._change(holder, name, seen.value, now, keeps=bool(kept))

    def _change(self, holder: Any, name: Any, before: Any, now: Any, *, keeps: bool) -> Doubt:
        is_whole = name is KEYS or (name in ("data", "view") and hasattr(type(holder), "__len__"))
        name = name[0] if isinstance(name, tuple) else name
        is_item = isinstance(name, str) and not is_whole
        what = repr(name) if is_item else f"a {type(holder).__name__} that was made outside it"
        if keeps:
            return Doubt(f"keeps a traced array in {what}", _STATE_REMEDY, varies=True, acts=True)
        if is_item and name in self._builder.computed_with and isinstance(now, NUMBERS):
            what += " and computes with it"
            return Doubt(f"changes {what}", _STATE_REMEDY, varies=True, acts=True)
        is_log = isinstance(holder, list) and name is KEYS and same(now[: len(before)], before)
        return Doubt(f"changes {what}", _STATE_REMEDY, varies=is_whole and not is_log, acts=True)

    def names_any(self, attributes: frozenset[str]) -> bool:
        return not attributes.isdisjoint(self._builder.users_names)

    def reaches(self, x: Any) -> bool:
        return id(x) in self._builder.reached

    def containers(self) -> frozenset[int]:
        """The ids of the lists and dicts that the function can reach, which its guards keep."""
        return frozenset(i for i, x in self._builder.reached.items() if isinstance(x, list | dict))

    def has_changed(self, x: Any) -> bool:
        return any(holder == id(x) for holder, _ in self._changed)

    def guards(self) -> Guards:
        seen = self._builder.seen.items()  # Python may have added a name of its own to a holder
        return Guards(
            (x.guard, x.guard() if key[1] is SIZE else x.value) for key, x in seen if x.is_guard
        )

    def switches(self) -> Guards:
        """On the user's flags, such as `verbose`, which may be all that made for a doubt."""
        return Guards(
            (x.guard, x.value)
            for key, x in self._builder.seen.items()
            if type(x.value) is bool and not x.is_hidden and key not in self._changed
        )


def _is_fill(holder: Any, name: Any, seen: Seen, now: Any) -> bool:
    """Whether the change only saves later work, as an import or a new entry of a cache does."""
    if isinstance(holder, TensorHandle):
        return isinstance(seen.value[1], DeferredView)
    if name is not KEYS:
        return seen.is_hidden and (seen.value is None or seen.value is MISSING)
    if isinstance(holder, list | collections.deque):
        return False
    if seen.is_hidden or isinstance(holder, dict | set):
        return seen.is_hidden
    added = set(now) - set(seen.value)
    return len(now) > len(seen.value) and all(
        isinstance(getattr(type(holder), x, None), functools.cached_property) for x in added
    )
