"""A local socket that leads to a personal server, through a new log-in whenever one drops."""

import contextlib
import os
import shutil
import socket
import threading
from dataclasses import dataclass
from typing import Any

import grpc

from teletensor_connect import sockets
from teletensor_connect.addresses import Address
from teletensor_connect.ssh import dialogue, relay
from teletensor_connect.ssh.destination import Destination
from teletensor_connect.ssh.dialogue import Action, Report
from teletensor_protocol.errors import (
    AbortedError,
    AuthenticationError,
    Error,
    UnavailableError,
    UnsupportedError,
)

if os.name != "posix":
    raise UnsupportedError("ssh:// addresses need Linux, macOS or WSL")

from teletensor_connect.ssh.login import LOGIN_SECONDS, Login

_FIRST_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 3
_MAX_DENIED_PAUSE_SECONDS = 300  # many hosts ban an address that keeps failing to log in
_FIRST_LOGIN_SECONDS = 10
_ACCEPT_POLL_SECONDS = 0.25
_ENDED = "ssh has ended"


@dataclass(frozen=True)
class TunnelAddress(Address):
    """The local socket. Messages name where it leads."""

    destination: Destination | None = None
    is_tunnel = True

    def __str__(self) -> str:
        return str(self.destination)

    def details_of(self, error: grpc.RpcError) -> str:
        details = super().details_of(error)
        return _ENDED if "unix:" in details else details


class _OtherMachineError(UnavailableError):
    """As when one name stands for several log-in nodes."""


class Tunnel:
    """A log-in carries one connection, and the socket listens only while a log-in waits for it."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self.problem = _ENDED  # why it is down
        self.error: Error | None = None  # set once the server is known to be gone
        self._socket = ""
        self._server: dict[str, Any] = {}  # as first reported
        self._latest: Login | None = None
        self._working: Login | None = None  # the latest, from its report until it ends
        self._carrying: Login | None = None  # the same, once gRPC has connected
        self._logins = 0  # that have worked
        self._logging_in = threading.RLock()
        self._is_closed = threading.Event()

    @property
    def home(self) -> str:
        """The user's home folder on the other machine."""
        return str(self._server["home"])

    def open(self, action: Action = "start") -> Address:
        """Call `close` even if it raises."""
        self._socket = os.path.join(sockets.private_folder(), "socket")
        self._log_in(action)
        return TunnelAddress(self._socket, None, self._server["token"], None, self._destination)

    def reopen(self) -> bool:
        """If it is down, logs in now, with prompts. Says whether the same server is there."""
        with self._logging_in:
            try:
                if self._working is None and self.error is None:
                    self._log_in("join")
            except (AbortedError, _OtherMachineError):
                return False
        return self.error is None

    def drop(self) -> None:
        """For a connection that has gone silent, which ssh may take hours to notice."""
        if login := self._carrying:
            self.problem = "nothing arrives"
            login.cut()

    def close(self) -> None:
        self._is_closed.set()
        if self._latest is not None:
            self._latest.cut()
        if self._socket:
            shutil.rmtree(os.path.dirname(self._socket), ignore_errors=True)

    def let_go(self) -> None:
        """In a forked child, which must not keep ssh alive after its parent."""
        if self._latest is not None:
            self._latest.let_go()

    def _log_in(self, action: Action, **options: Any) -> None:
        with contextlib.ExitStack() as undo:
            login = self._latest = Login(self._destination, self._socket)
            undo.callback(login.close)
            if self._is_closed.is_set():
                return
            self._recognize(login.ask(action, **options))
            listener = undo.enter_context(self._listen())
            undo.callback(setattr, self, "_working", None)
            self._working, self.problem = login, _ENDED
            self._logins += 1
            work = login, listener, self._logins
            threading.Thread(None, self._serve, "teletensor-tunnel", work, daemon=True).start()
            undo.pop_all()

    def _recognize(self, report: Report) -> None:
        """Raises unless the report is of the server that the first one was of."""
        where, found, first = self._destination, report.fields, self._server
        if not first:
            if report.kind != dialogue.READY:
                raise UnavailableError(f"no server is running at {where}: tt.connect() starts one")
            self._server = found
        elif found["machine"] != first["machine"]:
            raise _OtherMachineError(
                f"{where} now leads to {found['machine']!r}, and no longer to {first['machine']!r}"
            )
        elif found.get("token") != first["token"]:
            fate = "restarted" if report.kind == dialogue.READY else "stopped"
            self.error = AbortedError(
                f"the server at {where} has {fate}, and this context's arrays are gone. "
                "tt.connect() makes a new one, with the named values of the last checkpoint. The "
                f"server's log there is {found['log']!r}"
            )
            raise self.error

    def _listen(self) -> socket.socket:
        folder = os.path.dirname(self._socket)
        os.makedirs(folder, 0o700, exist_ok=True)  # old folders in /tmp get cleared away
        if os.lstat(folder).st_uid != os.geteuid():
            raise UnavailableError("another account has taken the tunnel's temporary folder")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._socket)
        return socket.create_server(self._socket, family=socket.AF_UNIX)

    def _serve(self, login: Login, listener: socket.socket, number: int) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            cleanup.callback(login.close)
            try:
                near, far = cleanup.enter_context(self._accept(listener)), login.stream
                cleanup.callback(near.shutdown, socket.SHUT_RDWR)
                self._carrying = login
                near.settimeout(None)
                near.sendall(login.unread)
                relay.until_one_ends((near.recv_into, far.sendall), (far.recv_into, near.sendall))
            finally:
                self._working = self._carrying = None  # before gRPC can tell anyone
        self._keep_trying(number)

    def _accept(self, listener: socket.socket) -> socket.socket:
        with listener:
            listener.settimeout(_ACCEPT_POLL_SECONDS)
            while not self._is_closed.is_set():
                with contextlib.suppress(TimeoutError):
                    return listener.accept()[0]
        raise ConnectionAbortedError

    def _keep_trying(self, after: int) -> None:
        """Never starts a server: a new one would not have the arrays."""
        pause, failures = _FIRST_PAUSE_SECONDS, 0
        while self.error is None and not self._is_closed.wait(pause):
            with self._logging_in:
                if self._logins != after:
                    return
                seconds = min(_FIRST_LOGIN_SECONDS * (1 + failures // 2), 2 * LOGIN_SECONDS)
                try:
                    # A ControlMaster may be hanging on the link that dropped, or be the only way.
                    is_odd = failures % 2 == 1
                    self._log_in("join", is_background=True, may_share=is_odd, seconds=seconds)
                    return
                except AuthenticationError as error:
                    self.problem = str(error)
                    pause = min(4 * pause, _MAX_DENIED_PAUSE_SECONDS)
                except (Error, OSError) as error:
                    self.problem = str(error)
                    pause = min(2 * pause, _MAX_PAUSE_SECONDS)
            failures += 1
