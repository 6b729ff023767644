"""How long a call waits for a server that cannot be reached."""

import contextvars
import logging
import math
import os
import time
from dataclasses import dataclass
from typing import Any

from teletensor._transport.progress import Reporter
from teletensor._transport.sites import Site
from teletensor_protocol.errors import (
    CancelledError,
    Error,
    InvalidValueError,
    UnavailableError,
    quote,
    translate,
)

POLL_SECONDS = 0.25
_DEFAULT_SECONDS = 60
_QUIET_SECONDS = 1.5  # a reconnection that takes less is not worth a word

_log = logging.getLogger("teletensor")


def checked(seconds: Any, source: str) -> float:
    """None means for ever."""
    try:
        number = math.inf if seconds is None else float(seconds)
    except (TypeError, ValueError):
        number = math.nan
    if not number >= 0:
        raise InvalidValueError(f"{source} is a number of seconds, or inf, not {quote(seconds)}")
    return number


def default() -> float:
    name = "TELETENSOR_PATIENCE"
    return checked(os.environ.get(name) or _DEFAULT_SECONDS, name)


class Outage:
    """Lasts from a lost connection to the next one that the server answers."""

    def __init__(self, reason: str, distrust: Error | None = None) -> None:
        self.reason = reason
        self.distrust = distrust  # set while another server answers in its place
        self.began = time.monotonic()


@dataclass
class Awaiter:
    """The coroutine for which a thread waits."""

    site: Site
    has_left: bool = False


awaiter: contextvars.ContextVar[Awaiter | None] = contextvars.ContextVar("awaiter", default=None)


def check_awaiter() -> None:
    if (coroutine := awaiter.get()) and coroutine.has_left:
        raise CancelledError("nobody is waiting any more")


class Wait:
    """One call's wait. Each call has the whole of the patience, for each outage."""

    def __init__(self, patience: float, began: float) -> None:
        self._patience = patience
        self._began = began
        self._has_told = False

    def check(self, outage: Outage | None, reporter: Reporter) -> None:
        check_awaiter()
        if outage is None:
            return
        if distrust := outage.distrust:
            raise translate(distrust)
        waited = time.monotonic() - max(outage.began, self._began)
        if waited >= self._patience:
            raise UnavailableError(
                f"{outage.reason}, and gave up after {self._patience:g} s (ctx.patience). "
                "The handles work again when it is back"
            )
        if waited >= _QUIET_SECONDS and not self._has_told:
            self._has_told = True
            limit = "" if math.isinf(self._patience) else f" up to {self._patience:g} s"
            reporter.clear()
            _log.warning("teletensor: %s; waiting%s for it to come back", outage.reason, limit)
