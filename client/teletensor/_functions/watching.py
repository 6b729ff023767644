"""Notices when something that a traced function can read has changed."""

import random
import sys
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from teletensor._functions.survey import ATOMS, KEYS, NUMBERS, Look, Survey, same
from teletensor._handles.handle import TensorHandle
from teletensor._wire import sites


def _local_generators(objects: Collection[Any]) -> list[Look]:
    """Looks at the state of Python's and NumPy's own sources of random numbers."""
    looks: list[Look] = [random.getstate]
    looks += [x.getstate for x in objects if type(x) is random.Random]
    if "numpy.random" in sys.modules:
        legacy = [np.random, *(x for x in objects if isinstance(x, np.random.RandomState))]
        looks += [lambda x=x: (x.get_state()[1].tobytes(), *x.get_state()[2:]) for x in legacy]
        modern = [x for x in objects if isinstance(x, np.random.Generator)]
        looks += [lambda x=x: repr(x.bit_generator.state) for x in modern]
    return looks


class LocalDraws:
    """Notices draws from the global generators, and from those among some objects."""

    def __init__(self, objects: Collection[Any]) -> None:
        self._states = [(look, look()) for look in _local_generators(objects)]

    def have_happened(self) -> bool:
        return any(look() != state for look, state in self._states)


def _is_traced(x: Any) -> bool:
    return isinstance(x, TensorHandle) and not x._cell.value.owner.has_data


class Watch:
    """Make it before the function is traced, and `finish` it afterwards."""

    def __init__(self, name: str, roots: list[Any]) -> None:
        self._name = name
        self._roots = roots
        self._before = Survey(roots)
        self._draws = LocalDraws(self._before.reached.values())
        self._looks: list[tuple[Look, Any]] = []

    def finish(self, *, was_spent: bool) -> bool:
        """Returns whether the trace can be used again. `was_spent` says that the last could not."""
        survey = Survey(self._roots)
        before, after = self._before.looks, survey.looks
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
        # One that it also computes with has to be traced again, as the Python would be run again.
        used = [
            key[1]
            for key in changed & before.keys()
            if key[1] in survey.computed_with and isinstance(after[key][1], NUMBERS)
        ]
        if used and was_spent:  # the first time, it may only have set itself up
            self._warn(
                f"changes {used[0]!r} and computes with it, so it is traced at each call: make it "
                "a tt.Variable"
            )
        drew = bool(self._roots) and self._draws.have_happened()
        if drew:
            self._warn("draws local random numbers, so it is traced at each call: use tt.random")
        del self._before, self._roots, self._draws  # they would keep a method's object alive
        return not (drew or used)

    def _warn(self, problem: str) -> None:
        warnings.warn(f"the traced function {self._name} {problem}", stacklevel=sites.level())

    def holds(self) -> bool:
        for look, seen in self._looks:
            if (now := look()) is not seen and not same(now, seen):
                return False
        return True
