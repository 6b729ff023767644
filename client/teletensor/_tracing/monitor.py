"""Tells a watch what code runs while a function is traced, by way of Python's profile hook."""

import functools
import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from teletensor._core import dispatch
from teletensor._tracing import purity
from teletensor._tracing.guard_builder import GuardBuilder
from teletensor._tracing.purity import Doubt, Origin

_UNSEEN = Doubt("runs under a debugger or a profiler", "run it without")
_FIXED_IN_A_CONTEXT = frozenset(
    (
        "ops",
        *("execute", "create_operation", "devices", "backend", "name", "user"),
        *("__getitem__", "__setitem__", "__bool__"),
    )
)
_OWN, _SILENT, _TRUSTED = Origin.OWN, Origin.SILENT, Origin.TRUSTED


class _Monitor:
    """One for each thread that traces. It reports to the guard builders of nested traces too."""

    def __init__(self) -> None:
        self.builders: list[GuardBuilder] = []
        self.is_called = False
        # The frames that work for the function. What teletensor calls for itself is not here.
        self._frames: dict[FrameType, Origin] = {}
        self._origins: dict[Any, Origin] = {}

    def hook(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            if frame in self._frames and (origin := self._frames[frame]) is not _SILENT:
                self._doubt(purity.doubt_of_call(function, is_trusted=origin is _TRUSTED))
        elif event == "call":
            if self._origins.get(frame.f_globals.get("__name__")) is not _OWN:
                self._enter(frame)
        elif frame in self._frames and event == "return":
            del self._frames[frame]

    def _doubt(self, doubt: Doubt | None) -> None:
        for builder in self.builders if doubt else ():
            builder.doubt(doubt)

    def _enter(self, frame: FrameType) -> None:
        self.is_called = True
        module, code = frame.f_globals.get("__name__"), frame.f_code
        if (origin := self._origins.get(module)) is None:
            origin = self._origins[module] = purity.origin_of(module)
        caller = self._frames.get(frame.f_back)  # type: ignore[arg-type]
        if origin is _OWN:
            return
        # A custom device's hooks run with no trace, and only when they are needed.
        if _SILENT in (origin, caller) or dispatch.active_trace.get() is None:
            self._frames[frame] = _SILENT
        elif origin is Origin.CONTEXT:
            if caller is not None and code.co_name not in _FIXED_IN_A_CONTEXT:
                self._doubt(Doubt(f"asks the server for {code.co_name}", "do that outside"))
        elif (
            origin is Origin.USER
            or caller not in (None, _TRUSTED)
            or any(x.knows(code) for x in self.builders)
        ):
            self._frames[frame] = origin
            for builder in self.builders:
                builder.enter(code, frame.f_globals, origin)
                if origin is Origin.USER:
                    builder.note_inspected(frame)
        elif caller is _TRUSTED:
            self._frames[frame] = _TRUSTED

    def run(self, builder: GuardBuilder, work: Callable[[], Any]) -> Any:
        self.builders.append(builder)
        try:
            return work()
        finally:
            self.builders.pop()
            if not self.is_called or sys.getprofile() != self.hook:
                builder.doubt(_UNSEEN)


def run(builder: GuardBuilder, work: Callable[[], Any]) -> Any:
    """Has `builder` enter each function of `work`'s before that runs, and doubt compiled ones."""
    previous: Any = sys.getprofile()
    if isinstance(monitor := getattr(previous, "__self__", None), _Monitor):
        return monitor.run(builder, work)
    restore: Any = functools.partial(sys.setprofile, previous)
    if previous is not None and not callable(previous):
        restore = getattr(previous, "enable", None)  # as cProfile has
    if restore is None:
        builder.doubt(_UNSEEN)
        return work()
    monitor, was_collecting = _Monitor(), gc.isenabled()
    try:
        gc.disable()  # a stranger's finalizer would pass for the function's own code
        sys.setprofile(monitor.hook)
        return monitor.run(builder, work)
    finally:
        restore()
        if was_collecting:
            gc.enable()
