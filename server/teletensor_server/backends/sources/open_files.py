"""Keeps files open from one block to the next, since opening one can cost more than a block."""

import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import Any

_MOST = 32  # for all the threads


class OpenFiles:
    """For one computation. No two threads share a file, which has a position."""

    def __init__(self, threads: int) -> None:
        self._each = max(_MOST // threads, 2)
        self._by_thread: dict[int, dict[object, tuple[Any, contextlib.ExitStack]]] = {}

    def get(self, key: object, opener: Callable[[], contextlib.AbstractContextManager[Any]]) -> Any:
        own = self._by_thread.setdefault(threading.get_ident(), {})
        if (found := own.pop(key, None)) is None:
            if len(own) >= self._each:
                own.pop(next(iter(own)))[1].close()
            stack = contextlib.ExitStack()
            found = stack.enter_context(opener()), stack
        own[key] = found
        return found[0]

    def close(self) -> None:
        for own in self._by_thread.values():
            while own:
                own.popitem()[1][1].close()


current: contextvars.ContextVar[OpenFiles | None] = contextvars.ContextVar("files", default=None)
