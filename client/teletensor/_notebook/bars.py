"""A progress bar for whatever takes over a second, if someone is there to see it."""

import sys
import threading
import time
from typing import Any

from teletensor._transport import sites
from teletensor._transport.progress import Reading, Reporter

_QUIET_SECONDS = 1.0
_drawing = threading.Lock()  # a notebook cannot show two bars at once


def _is_notebook() -> bool:
    return hasattr(sites.ipython(), "kernel")


def _is_watched() -> bool:
    try:
        return _is_notebook() or sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is closed, or a logger stands in for it
        return False


def _bar_type() -> Any:
    from tqdm import tqdm

    # tqdm's own lock would settle multiprocessing's start method before the user has chosen one,
    # and Ctrl-C can leave it taken.
    return type("Bar", (tqdm,), {"_lock": threading.RLock(), "monitor_interval": 0})


class ProgressBar(Reporter):
    def __init__(self, began: float | None = None) -> None:
        self._began = began or time.monotonic()
        self._bar: Any = None
        self._action = ""
        self.is_shown = False

    def show(self, reading: Reading) -> None:
        elapsed = time.monotonic() - self._began
        if not self.is_shown and elapsed >= _QUIET_SECONDS and _is_watched():
            self.is_shown = _drawing.acquire(blocking=False)
        if not self.is_shown:
            return
        if reading.action != self._action:
            self._open(reading, elapsed)
        self._bar.update(reading.done - self._bar.n)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.clear()

    def _open(self, reading: Reading, elapsed: float) -> None:
        if self._bar is not None:
            self._bar.close()
        is_bytes = reading.unit == "B"
        self._bar = _bar_type()(
            desc=reading.action,
            total=reading.total,
            initial=reading.done,
            unit=reading.unit,
            unit_scale=is_bytes,
            unit_divisor=1024,
            leave=False,
            miniters=0,  # so that the clock goes on while nothing else does
            bar_format=None
            if is_bytes
            else "{l_bar}{bar}| {n_fmt}/{total_fmt} {unit}s [{elapsed}]",
        )
        self._action = reading.action
        if not (is_bytes or self._bar.disable):  # a transfer's rate is of what the bar has seen
            self._bar.start_t -= elapsed

    def __exit__(self, kind: type | None, *exception: object) -> None:
        if self.is_shown:
            _drawing.release()
        if self._bar is not None:
            if _is_notebook():  # it cannot take a line back, and would show an empty red box
                self._bar.leave = True
                self._bar.n = (kind is None and self._bar.total) or self._bar.n
            self._bar.close()
