"""The token check in front of every RPC but health. It is used on the event loop only."""

import asyncio
import collections
import logging
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from teletensor_protocol.errors import AuthenticationError, Error, LimitError
from teletensor_server.gateway.token_file import (
    TokenFile,
    TokenFileError,
    digest,
)
from teletensor_server.runtime.users import DEFAULT_USER, Grant
from teletensor_server.worker.rpc import address_of

T = TypeVar("T")

_REVOKED = "the token was revoked"
_WINDOW_SECONDS = 60
_EDIT_SECONDS = 1
_UNGUESSABLE_LENGTH = 32
_ANYONE = Grant(DEFAULT_USER, "", is_admin=True)

_log = logging.getLogger(__name__)


class UnknownTokenError(AuthenticationError):
    """Unlike a revoked one, it may only mean that the server has restarted."""


class Gate:
    """With neither a token of the server's own nor a file, it lets everyone in."""

    def __init__(self, own_token: str | None, file: TokenFile | None, max_failures: int) -> None:
        self.failed_logins = 0
        self.on_revoked: Callable[[Grant, Error], None] = lambda grant, reason: None
        self._own = [Grant(DEFAULT_USER, digest(own_token), is_admin=True)] if own_token else []
        self._guessable = self._own if len(own_token or "") < _UNGUESSABLE_LENGTH else []
        self._file, self._path = file, str(file.path) if file else ""
        self._stamp = self._stamp_of_file()
        self._gone_since = 0.0
        self._grants = {x.sha256: x for x in (*self._own, *(file.read() if file else ()))}
        self._revoked: set[str] = set()
        self._calls: dict[asyncio.Task[Any], Grant] = {}
        self._max_failures = max_failures
        self._failures: collections.Counter[str] = collections.Counter()  # by address
        self._window_end = 0.0
        self._proven: set[str] = set()  # the addresses that have given the guessable token

    @property
    def grants(self) -> list[Grant]:
        return list(self._grants.values()) if self._own or self._file else [_ANYONE]

    def admit(
        self, authorization: str, peer: Callable[[], str], *, will_check: bool = False
    ) -> Grant:
        """`will_check` says that nothing is done before `check`, so that one look is enough."""
        if not (self._own or self._file):
            return _ANYONE
        if not authorization:  # it guesses nothing
            raise UnknownTokenError("the token is missing")
        scheme, _, token = authorization.partition(" ")
        sha256 = digest(token) if scheme.lower() == "bearer" else ""
        if not (will_check and sha256 in self._grants):
            self.refresh()
        if sha256 in self._revoked:
            raise AuthenticationError(_REVOKED)
        grant = self._grants.get(sha256)  # the time that this takes tells nothing of a token
        if grant is None or grant in self._guessable:
            return self._check_guess(grant, address_of(peer()))
        return grant

    def _check_guess(self, grant: Grant | None, address: str) -> Grant:
        """An unguessable token is never locked out, since all share an address behind a proxy."""
        if (now := time.monotonic()) > self._window_end:
            self._failures, self._window_end = collections.Counter(), now + _WINDOW_SECONDS
        is_locked_out = self._failures[address] >= self._max_failures
        if grant is not None and (address in self._proven or not is_locked_out):
            self._proven.add(address)
            return grant
        self.failed_logins += 1
        if is_locked_out:
            raise LimitError(
                f"this address has given {self._max_failures:,} wrong tokens within a minute, "
                "which is the limit (--max-failed-logins)"
            )
        self._failures[address] += 1
        _log.warning("a token was wrong", extra={"peer": address})
        raise UnknownTokenError("the token is wrong")

    def check(self, grant: Grant) -> None:
        """For each message of a stream, so that none is taken after `token revoke` returns."""
        if grant is not _ANYONE and grant not in self._own:
            self.refresh()
            if grant.sha256 not in self._grants:
                raise AuthenticationError(_REVOKED)

    async def watching(self, grant: Grant, work: Awaitable[T]) -> T:
        """Ends the work, wherever it waits, if the token is revoked."""
        task = asyncio.current_task()
        assert task
        self._calls[task] = grant
        try:
            return await work
        except asyncio.CancelledError:
            if grant.sha256 in self._revoked:
                raise AuthenticationError(_REVOKED) from None
            raise
        finally:
            del self._calls[task]

    def refresh(self) -> None:
        """A damaged file changes nothing, so that a slip does not end everyone's work."""
        stamp = self._stamp_of_file()
        if self._file is None or stamp == self._stamp:
            return
        if not stamp:  # an editor leaves it missing or empty for a moment
            self._gone_since = self._gone_since or time.monotonic()
            if time.monotonic() < self._gone_since + _EDIT_SECONDS:
                return
        self._stamp, self._gone_since = stamp, 0.0
        try:
            grants = {x.sha256: x for x in (*self._own, *self._file.read())}
        except TokenFileError as error:
            _log.error("the tokens stay as they were: %s", error)
            return
        gone = [x for x in self._grants.values() if x.sha256 not in grants]
        self._grants = grants
        self._revoked = {*self._revoked, *(x.sha256 for x in gone)} - grants.keys()
        for task, grant in self._calls.items():
            if grant in gone and task is not asyncio.current_task():
                task.cancel()
        for grant in gone:
            _log.info("a token was revoked", extra={"user": grant.user})
            self.on_revoked(grant, AuthenticationError(_REVOKED))

    def _stamp_of_file(self) -> tuple[int, ...]:
        if self._file is None:
            return ()
        try:
            found = os.stat(self._path)
        except OSError:
            return ()
        return (found.st_ino, found.st_size, found.st_ctime_ns) if found.st_size else ()
