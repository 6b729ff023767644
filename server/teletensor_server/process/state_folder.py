"""The folder where one server keeps its named contexts, and what its URL is made of."""

import argparse
import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import tempfile
from pathlib import Path

from teletensor_server.gateway import token_file
from teletensor_server.gateway.listener import Listener, UnixListener
from teletensor_server.storage import home
from teletensor_server.storage.files.syncing import sync


class StateFolderError(ValueError):
    pass


class InUseError(StateFolderError):
    pass


class StateFolder:
    """Locked for as long as this process lives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = (path / "lock").open("a")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (path / "contexts").mkdir(0o700, exist_ok=True)
            sync(path)
            sync(path.absolute().parent)
        except BlockingIOError:
            self._lock.close()
            raise InUseError(f"another server is using the state directory {str(path)!r}") from None
        except OSError as error:
            raise self._unusable(error) from None

    def token(self) -> str:
        """The server's own, which is made at its first start."""
        path = self.path / "token"
        try:
            if not path.exists():
                self._write(path, token_file.new_token())
            found, token = path.stat(), path.read_text("ascii", "replace").strip()
        except OSError as error:
            raise self._unusable(error) from None
        if found.st_mode & 0o077 or found.st_uid != os.geteuid():
            problem = "is open to other accounts: make it yours alone (`chmod 600`)"
        elif not re.fullmatch("[0-9a-f]{48}", token):
            problem = "is damaged: restore it"
        else:
            return token
        raise StateFolderError(
            f"the server's token in {str(path)!r} {problem}, or delete it to get a new URL"
        )

    @property
    def port(self) -> int:
        """The free port that was last taken, or 0."""
        return _port_in(self.path)

    def keep_port(self, port: int) -> None:
        try:
            if port != self.port:
                self._write(self.path / "port", str(port))
        except OSError as error:
            raise self._unusable(error) from None

    def _write(self, path: Path, line: str) -> None:
        """Whole or not at all, and for this account alone."""
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.path) as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            draft.write_text(f"{line}\n")
            sync(draft)
            draft.replace(path)
        sync(self.path)

    def _unusable(self, error: OSError) -> StateFolderError:
        return StateFolderError(
            f"cannot use the state directory {str(self.path)!r}: {error.strerror}"
        )


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--no-state",
        action="store_true",
        help="keep named contexts and the URL's token in memory only, so that a restart loses them",
    )


def default_for(where: Listener) -> StateFolder:
    """Each address has its own. Port 0 has as many as there are such servers at once."""
    servers = home.state_of_machine() / "servers"
    if isinstance(where, UnixListener):
        path = servers / f"unix-{hashlib.sha256(os.fsencode(where.path)).hexdigest()[:16]}"
    else:
        any_port = (servers / f"{where.ip}-any-{n}" for n in itertools.count(1))
        while not where.port:
            with contextlib.suppress(InUseError):
                return StateFolder(next(any_port))
        path = servers / f"{where.ip}-{where.port}"
        if not os.path.exists(path):  # the port may have been given out for port 0
            earlier = itertools.takewhile(os.path.exists, any_port)
            path = next((x for x in earlier if _port_in(x) == where.port), path)
    try:
        return StateFolder(path)
    except InUseError as error:
        raise InUseError(f"the address is already in use: {error}") from None


def _port_in(folder: Path) -> int:
    try:
        port = int((folder / "port").read_text())
    except (OSError, ValueError):
        return 0
    return port if 0 < port < 1 << 16 else 0
