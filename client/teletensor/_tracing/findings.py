"""What a `GuardBuilder` has reached, and the guard that reads each piece again."""

import types
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from teletensor._tracing import purity
from teletensor._tracing.guards import Guard
from teletensor._tracing.purity import Doubt

KEYS = object()  # names the guard on which items or attributes a holder has
SIZE = object()  # names a guard that tells the function's own changes no better than KEYS
DRAWN = object()  # names the guard on a generator's state
_PLAIN = frozenset((type(None), bool, int, float, complex, bytes))


class Seen(NamedTuple):
    guard: Guard
    value: Any
    is_hidden: bool  # it is a library's own, or a cache
    is_guard: bool  # otherwise it only shows whether the function itself changes something


class Findings:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.seen: dict[tuple[int, Hashable], Seen] = {}  # by holder and name
        self.reached: dict[int, Any] = {}
        self.opaque: list[Any] = []  # objects that cannot be looked into
        self.doubts: dict[Doubt, None] = {}
        self.attributes: set[str] = set()  # that the code names
        self.reflects = False  # whether it may use any other attribute too
        self.is_hidden = False  # of the object that is being visited
        self._waiting = [(x, False) for x in roots]

    def doubt(self, doubt: Doubt | None) -> None:
        if doubt is not None:
            self.doubts[doubt] = None

    def doubt_if_compiled(self, x: Any) -> None:
        if isinstance(x, types.BuiltinFunctionType):
            self.doubt(purity.doubt_of_call(x))

    def follow(self, found: Iterable[Any]) -> None:
        self._waiting += [(x, self.is_hidden) for x in found if type(x) not in _PLAIN]

    def watch(
        self,
        holder: Any,
        name: Hashable,
        guard: Guard,
        *,
        follows: bool = True,
        is_cache: bool = False,
        is_guard: bool = True,
    ) -> None:
        known = self.seen.get((id(holder), name))
        if known is None:
            seen = Seen(guard, guard(), is_cache or self.is_hidden, is_guard)
            self.seen[id(holder), name] = seen
            self.follow([seen.value] if follows else ())
        elif is_guard and not known.is_guard:
            self.seen[id(holder), name] = known._replace(is_guard=True)
