"""Finds the values that tables, names, functions and jobs hold. Their work goes on meanwhile."""

import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from teletensor_server.contexts.attachment import Attachment
from teletensor_server.contexts.context import Context
from teletensor_server.engine.table import Failed
from teletensor_server.runtime.memory import Value
from teletensor_server.runtime.shared_slots import SharedSlot

_SILENT_SECONDS = 20  # longer than the gaps between heartbeats


class Holding:
    """A value that could be spilled, with a way to look at each place that holds it."""

    def __init__(self, value: Value) -> None:
        self.value = weakref.ref(value)
        self.nbytes, self.used_at = value.nbytes, value.used_at
        self.places: list[Callable[[], Any]] = []
        self.is_abandoned = True  # no client that could use it is there


def find(attachments: Iterable[Attachment], contexts: Iterable[Context]) -> list[Holding]:
    holdings: weakref.WeakKeyDictionary[Value, Holding] = weakref.WeakKeyDictionary()
    seen: dict[int, object] = {}  # so that a slot counts once, however many hold it
    in_use: set[Context] = set()

    def visit(look: Callable[[], Any], is_abandoned: bool) -> None:
        while isinstance(held := look(), SharedSlot | Failed) and id(held) not in seen:
            seen[id(held)] = held
            look = partial(
                getattr, held, "last_good" if isinstance(held, Failed) else "value", None
            )
        if type(held) is Value and held.used_at and held.nbytes:
            holding = holdings.setdefault(held, Holding(held))
            holding.places.append(look)
            holding.is_abandoned &= is_abandoned

    for attachment in sorted(attachments, key=_is_away):
        if not (is_away := _is_away(attachment)):
            in_use.add(attachment.context)
        for look in _places_of(attachment):
            visit(look, is_away)
    for context in contexts:
        if time.monotonic() - context.last_called < _SILENT_SECONDS:
            in_use.add(context)
        for slot in context.slots():
            visit(partial(_same, slot), context not in in_use and not context.jobs.are_active)
    return list(holdings.values())


def _is_away(attachment: Attachment) -> bool:
    is_silent = time.monotonic() - attachment.last_used > _SILENT_SECONDS
    return (attachment.outgoing is None or is_silent) and not attachment.is_busy


def _places_of(attachment: Attachment) -> Iterator[Callable[[], Any]]:
    entries, (frame, outputs) = attachment.table.entries, attachment.table.held
    ids = [i for i in list(entries) if getattr(entries.get(i), "used_at", True)]
    yield from (partial(entries.get, tensor_id) for tensor_id in ids)
    yield from (partial(frame.__getitem__, slot) for slot in range(len(frame)))
    yield from (partial(getattr, output, "entry", None) for output in outputs)


def _same(slot: SharedSlot) -> SharedSlot:
    return slot
