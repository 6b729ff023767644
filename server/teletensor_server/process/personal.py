"""The personal server: the one that ssh:// clients share, for each user of each machine.

It holds the lock on `running` for its whole life, so a crash or a reboot leaves nothing to be
mistaken for it. Whoever looks for it or starts it first takes the lock on `turn`.
"""

import argparse
import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from teletensor_connect import sockets
from teletensor_server.storage import home

_WAIT_SECONDS = 180  # torch can take minutes to load from a shared disk, and a checkpoint to write
_POLL_SECONDS = 0.02
_MAX_LOG_SHOWN = 600
# These settings are meant for a server that others can reach.
_IGNORED = {
    **dict.fromkeys(["no_auth", "plaintext", "tls"], False),
    **dict.fromkeys(["metrics", "tls_cert", "tls_client_ca", "tls_key", "token_file"]),
}


class PersonalServerError(ValueError):
    pass


class Endpoint(NamedTuple):
    """What a server leaves in its folder once it is serving."""

    pid: int
    socket: str
    token: str


class PersonalServer:
    def __init__(self) -> None:
        self.machine = socket.gethostname()
        self._folder = home.state_of_machine()
        self._endpoint_file = self._folder / "server.json"
        self._unsaved = self._folder / "unsaved"  # left by a server whose last checkpoint failed
        self.log = self._folder / "server.log"

    # ---- For the server itself

    def configure(self, args: argparse.Namespace, cleanup: contextlib.ExitStack) -> None:
        """Overrides the settings that would make it any less private."""
        path = str(self._folder / "socket")
        if not sockets.fits(path):
            folder = sockets.private_folder("/tmp")  # $TMPDIR may end with the log-in
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            path = os.path.join(folder, "socket")
        vars(args).update(_IGNORED, listen=f"unix:{path}", state_dir=self._folder / "state")

    def announce(self, args: argparse.Namespace, token: str, cleanup: contextlib.ExitStack) -> None:
        draft = self._endpoint_file.with_suffix(".new")
        with self._open(draft, "w") as file:
            json.dump(
                Endpoint(os.getpid(), args.listen.removeprefix("unix:"), token)._asdict(), file
            )
        draft.replace(self._endpoint_file)
        cleanup.callback(self._endpoint_file.unlink, missing_ok=True)

    def note_unsaved(self) -> None:
        with contextlib.suppress(OSError):
            self._unsaved.touch()

    # ---- For the other commands

    def find(self) -> Endpoint | None:
        """Waits for one that is starting."""
        for _ in self._polling("start"):
            with self._turn() as free_lock:
                if free_lock is not None:
                    break
                if endpoint := self._read_endpoint():
                    return endpoint
        return None

    def connect(self, *, may_start: bool) -> tuple[Endpoint, socket.socket] | None:
        """None if there is no server, and none may be started."""
        child, log_start = None, 0
        for _ in self._polling("answer"):
            with self._turn() as free_lock:
                if free_lock is None:
                    if (endpoint := self._read_endpoint()) and (
                        connection := _dial(endpoint.socket)
                    ):
                        return endpoint, connection
                elif not may_start:
                    break
                elif child is None:
                    child, log_start = self._start(free_lock)
                else:
                    raise self._failed_start(child.wait(), log_start)
        return None

    def stop(self) -> bool:
        """Says whether there was one."""
        endpoint = self.find()
        if endpoint is None:
            return False
        try:
            self._unsaved.unlink(missing_ok=True)
            os.kill(endpoint.pid, signal.SIGTERM)
        except OSError as error:
            raise self._error(
                f"(process {endpoint.pid}) cannot be stopped: {error.strerror}"
            ) from None
        for _ in self._polling("stop"):
            with self._turn() as free_lock:
                if free_lock is not None or self._read_endpoint() not in (endpoint, None):
                    break
        if self._unsaved.exists():
            raise self._error("has stopped, but could not save all of its named contexts")
        return True

    @contextlib.contextmanager
    def _turn(self) -> Iterator[IO[str] | None]:
        """Yields the locked file `running` if no server has it."""
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if self._folder.stat().st_mode & 0o077:
                self._folder.chmod(0o700)
            with self._open(self._folder / "turn") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                with self._open(self._folder / "running") as running:
                    is_free = _try_to_lock(running)
                    if is_free:
                        self._remove_stale_files()
                    yield running if is_free else None
        except OSError as error:
            raise PersonalServerError(
                f"the personal server cannot use its folder {str(self._folder)!r}: "
                f"{error.strerror}. XDG_STATE_HOME chooses another"
            ) from None

    def _start(self, running: IO[str]) -> "tuple[subprocess.Popen[bytes], int]":
        """The process, and where its part of the log starts."""
        with self._open(self.log) as log:
            start = log.tell()
            child = subprocess.Popen(
                [sys.executable, "-m", "teletensor_server", "serve", "--personal"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[running.fileno()],
                cwd=self._folder,  # a `random.py` in the home folder must not become the server's
                start_new_session=True,
            )
        return child, start

    def _read_endpoint(self) -> Endpoint | None:
        try:
            fields = json.loads(self._endpoint_file.read_bytes())
            return Endpoint(*(fields[name] for name in Endpoint._fields))
        except (FileNotFoundError, ValueError, LookupError, TypeError):  # a power cut can empty it
            return None

    def _remove_stale_files(self) -> None:
        if endpoint := self._read_endpoint():
            folder = Path(endpoint.socket).parent
            with contextlib.suppress(OSError):
                if folder.lstat().st_uid == os.geteuid():  # anyone can reuse a name in /tmp
                    Path(endpoint.socket).unlink(missing_ok=True)
                    folder.rmdir()  # only a temporary one is empty
        self._endpoint_file.unlink(missing_ok=True)

    def _polling(self, goal: str) -> Iterator[None]:
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            yield
            time.sleep(_POLL_SECONDS)
        endpoint = self._read_endpoint()
        advice = f": `kill -9 {endpoint.pid}` ends it" if endpoint else ""
        raise self._error(f"did not {goal} within {_WAIT_SECONDS} s{advice}")

    def _failed_start(self, status: int, log_start: int) -> PersonalServerError:
        with self.log.open("rb") as log:
            log.seek(log_start)
            lines = log.read().decode(errors="replace").strip().splitlines()
        said = f" ({lines[-1][-_MAX_LOG_SHOWN:].removeprefix('teletensor: ')})" if lines else ""
        return self._error(f"exited with status {status} as it started{said}")

    def _error(self, problem: str) -> PersonalServerError:
        return PersonalServerError(f"the personal server {problem}. Its log is {str(self.log)!r}")

    def _open(self, path: Path, mode: str = "a") -> IO[str]:
        return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def _try_to_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _dial(path: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(path) == 0:
        return connection
    connection.close()
    return None
