"""Notices when something that a traced function can read has changed."""

import sys
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from teletensor._functions.survey import ATOMS, KEYS, Look, Survey, same
from teletensor._handle import TensorHandle
from teletensor._wire import sites


def _local_generators(objects: Collection[Any]) -> list[Look]:
    """Looks at the state of Python's and NumPy's own sources of random numbers."""
    looks: list[Look] = []
    if random := sys.modules.get("random"):
        looks += [x.getstate for x in (random, *objects) if x is random or type(x) is random.Random]
    if "numpy.random" in sys.modules:
        legacy = [np.random, *(x for x in objects if isinstance(x, np.random.RandomState))]
        looks += [lambda x=x: (x.get_state()[1].tobytes(), *x.get_state()[2:]) for x in legacy]
        modern = [x for x in objects if isinstance(x, np.random.Generator)]
        looks += [lambda x=x: repr(x.bit_generator.state) for x in modern]
    return looks


def _is_traced(x: Any) -> bool:
    return isinstance(x, TensorHandle) and not x._cell.value.owner.has_data


class Watch:
    """Make it before the function is traced, and `finish` it afterwards."""

    def __init__(self, name: str, roots: list[Any]) -> None:
        self._name = name
        self._roots = roots
        self._before = Survey(roots)
        generators = _local_generators(self._before.reached.values()) if roots else []
        self._generators = [(look, look()) for look in generators]
        self._looks: list[tuple[Look, Any]] = []

    def finish(self) -> bool:
        """Returns whether the trace can be used again."""
        before, after = self._before.looks, Survey(self._roots).looks
        holders = {holder for holder, _ in before}
        changed = {
            key
            for key, (_, seen) in after.items()
            if key[0] in holders and not (key in before and same(before[key][1], seen))
        }
        logs = {key[0] for key in changed if key[1] is KEYS and isinstance(after[key][1], int)}
        for key, (look, seen) in after.items():
            is_rebound = key in changed and isinstance(before.get(key, (0, 0))[1], TensorHandle)
            if is_rebound and _is_traced(seen) and not _is_traced(before[key][1]):
                self._warn(
                    f"binds {key[1]!r} to a traced array, which later calls will not do again: "
                    "make it a tt.Variable, update it in place, or return the new array"
                )
            # A counter or a log that the function itself keeps would be stale at once.
            is_own = key in changed or key[0] in logs
            if not (is_own and (isinstance(seen, (tuple, *ATOMS)) or _is_traced(seen))):
                self._looks.append((look, seen))
        drew = any(look() != state for look, state in self._generators)
        if drew:
            self._warn("draws local random numbers, so it is traced at each call: use tt.random")
        del self._before, self._roots, self._generators  # they would keep a method's object alive
        return not drew

    def _warn(self, problem: str) -> None:
        warnings.warn(f"the traced function {self._name} {problem}", stacklevel=sites.level())

    def holds(self) -> bool:
        for look, seen in self._looks:
            if (now := look()) is not seen and not same(now, seen):
                return False
        return True
