"""Finds the arrays that nothing but IPython's record of past outputs keeps alive."""

import collections
import gc
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Value

_OUTPUT_NAME = re.compile(r"_{1,3}|_\d+")
# These are alive anyway, and lead to all the rest of the process.
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.FrameType, DeviceTarget)
_MAX_OBJECTS = 50_000


def outputs_of(shell: Any) -> dict[int, Any]:
    return dict(shell.history_manager.output_hist)


def kept_only_by_history(shell: Any) -> set[int]:
    """The `id`s of Values. As in Python's own collector, an object is alive for another reason if
    it has more references than can be accounted for, and so is all that it leads to.
    """
    objects, references = _reach(shell)
    unreferenced = object()
    objects[marker := id(unreferenced)] = unreferenced
    del unreferenced
    counts = {key: sys.getrefcount(objects[key]) for key in objects}
    alive = [key for key, count in counts.items() if count - counts[marker] > references[key]]
    while alive:
        if (x := objects.pop(alive.pop(), None)) is not None:
            alive += map(id, gc.get_referents(x))
    return {key for key, x in objects.items() if type(x) is Value}


def _reach(shell: Any) -> tuple[dict[int, Any], collections.Counter[int]]:
    """What the history leads to, by `id`, and how often it and they refer to each."""
    objects: dict[int, Any] = {}
    references: collections.Counter[int] = collections.Counter()
    waiting = collections.deque(_references(shell))  # the nearest first, in case of too many
    # An output can lead back to the history itself, whose references are counted already.
    own = {id(x) for x in (shell, shell.last_execution_result, *_stores(shell))}
    while waiting and len(objects) < _MAX_OBJECTS:
        x = waiting.popleft()
        if gc.is_tracked(x) and id(x) not in own and not issubclass(type(x), _OPAQUE):
            references[id(x)] += 1
            if id(x) not in objects:
                objects[id(x)] = x
                waiting += gc.get_referents(x)
    return objects, references


def _stores(shell: Any) -> list[dict[Any, Any]]:
    outputs = shell.history_manager.output_hist
    return [outputs, shell.user_ns, shell.user_ns_hidden, vars(shell.displayhook)]


def _references(shell: Any) -> Iterator[Any]:
    """Each past output, once for every place in which IPython keeps it."""
    by_number, *spaces = _stores(shell)
    yield from by_number.values()
    for space in spaces:
        yield from [x for name, x in space.items() if _OUTPUT_NAME.fullmatch(str(name))]
    yield getattr(shell.last_execution_result, "result", None)
