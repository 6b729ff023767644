"""When a context is due for a checkpoint in the background."""

import math
import time

_REST = 9  # times as long as the writing took
_CHECK_SECONDS = 60  # after these, even an unchanged checkpoint's files are looked at


class Pace:
    """What keeps changing is written for a tenth of the time at most. All else is, at once."""

    def __init__(self) -> None:
        self.rewritten: set[str] = set()  # the names that the last whole checkpoint changed
        self.registered: object = None  # the functions that it had
        self.postponed: list[str] = []
        self.failure: type[Exception] | None = None  # the last, if none has succeeded since
        self._saved: object = None  # the context's stamps
        self._seen: object = None
        self._saved_at = self._rests_until = self._retries_at = -math.inf

    def is_due(self, stamp: object) -> bool:
        now = time.monotonic()
        is_stale = stamp != self._saved or now - self._saved_at > _CHECK_SECONDS
        return is_stale and now >= self._retries_at

    def is_resting(self, stamp: object) -> bool:
        """Only while the context goes on changing, so that its last update is not kept waiting."""
        is_changing, self._seen = stamp != self._seen, stamp
        return is_changing and time.monotonic() < self._rests_until

    def note_whole(self, stamp: object, rewritten: set[str], seconds_on_those: float) -> None:
        self._saved, self._saved_at = stamp, time.monotonic()
        self.rewritten, self._rests_until = rewritten, self._saved_at + _REST * seconds_on_those
        self._retries_at, self.failure = -math.inf, None

    def note_failure(self, seconds: float) -> None:
        self._saved, self._retries_at = None, time.monotonic() + _REST * seconds
