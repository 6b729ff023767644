"""How long work on files finds that nobody wants it any more."""

from typing import Protocol

from teletensor_protocol.errors import CancelledError


class Cancellable(Protocol):
    @property
    def cancelled(self) -> bool: ...


def stop_if_cancelled(job: Cancellable | None) -> None:
    if job is not None and job.cancelled:
        raise CancelledError("the call was cancelled")
