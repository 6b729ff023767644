"""The file of users' tokens. It holds only their hashes, and only its owner can read it."""

import argparse
import contextlib
import datetime
import fcntl
import hashlib
import json
import os
import re
import secrets
import stat
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from teletensor_protocol.errors import quote
from teletensor_server.runtime.users import Grant
from teletensor_server.storage import home
from teletensor_server.storage.files.syncing import sync

FORMAT_VERSION = 1
_USER = re.compile(r"\w[\w.@+-]{0,63}")
_USER_RULE = "up to 64 letters, digits and '_.@+-'"


class TokenFileError(ValueError):
    pass


def new_token() -> str:
    return secrets.token_hex(24)


def digest(token: str) -> str:
    """A token is 192 random bits, so a slow hash or a salt would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help="users' tokens (default: tokens.json in the state directory, or else in "
        "~/.config/teletensor)",
    )


class TokenFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def from_flags(cls, args: argparse.Namespace) -> "TokenFile":
        return cls(Path(os.path.expanduser(args.token_file or home.folder(args) / "tokens.json")))

    def _error(self, problem: str) -> TokenFileError:
        return TokenFileError(f"the token file {str(self.path)!r} {problem}")

    def read(self) -> list[Grant]:
        """A missing or empty file has no tokens."""
        try:
            with self.path.open("rb") as file:
                mode, text = os.fstat(file.fileno()).st_mode, file.read()
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror}") from None
        if mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise self._error("is open to other accounts: run `chmod 600` on it")
        try:
            document = json.loads(text) if text.strip() else {"version": 1, "tokens": []}
        except (ValueError, RecursionError) as error:
            raise self._error(f"is damaged: it is not JSON ({error})") from None
        match document:
            case {"version": int(version)} if version > FORMAT_VERSION:
                raise self._error(
                    f"has format version {version}, and this teletensor reads up to "
                    f"{FORMAT_VERSION}. Upgrade it"
                )
            case {"version": 1, "tokens": list(records)}:
                return [self._grant(record, n) for n, record in enumerate(records, 1)]
        raise self._error('is damaged: it needs a "version" such as 1, and a list of "tokens"')

    def _grant(self, record: object, number: int) -> Grant:
        match record:
            case {"user": str(user), "sha256": str(sha256), "admin": bool(admin), **rest} if (
                _USER.fullmatch(_composed(user)) and re.fullmatch("[0-9a-f]{64}", sha256)
            ):
                return Grant(_composed(user), sha256, admin, str(rest.get("created", "")))
        raise self._error(
            f'is damaged: token {number} needs a "user" ({_USER_RULE}), a "sha256" of 64 '
            'hexadecimal digits, and an "admin" that is true or false'
        )

    def add(self, user: str, *, is_admin: bool) -> str:
        """Returns the token, which nothing can show again."""
        user = _composed(user)
        if not _USER.fullmatch(user):
            raise TokenFileError(f"a user's name is {_USER_RULE}, not {quote(user)}")
        token, now = new_token(), datetime.datetime.now(datetime.timezone.utc)
        with self._editing() as grants:
            if any(x.user == user for x in grants):
                raise TokenFileError(f"{user!r} has a token already: revoke it first")
            grants.append(Grant(user, digest(token), is_admin, now.isoformat(timespec="seconds")))
        return token

    def revoke(self, user: str) -> None:
        user = _composed(user)
        if not any(x.user == user for x in self.read()):
            raise self._error(f"has no token for {quote(user)}")
        with self._editing() as grants:
            grants[:] = [x for x in grants if x.user != user]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[list[Grant]]:
        """The folder's lock keeps two commands from losing each other's change."""
        path = self.path.resolve()
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                grants = self.read()
                yield grants
                _replace(path, grants)
            finally:
                os.close(folder)
        except OSError as error:
            raise self._error(f"cannot be written: {error.strerror}") from None


def _composed(user: str) -> str:
    """Some systems type an accent as a character of its own."""
    return unicodedata.normalize("NFC", user)


def _replace(path: Path, grants: list[Grant]) -> None:
    records = [
        {"user": x.user, "sha256": x.sha256, "admin": x.is_admin, "created": x.created}
        for x in grants
    ]
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}-")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            if os.geteuid() == 0:  # under sudo, the server's account must still be able to read it
                owner = (path if path.exists() else path.parent).stat()
                os.fchown(descriptor, owner.st_uid, owner.st_gid)
            json.dump({"version": FORMAT_VERSION, "tokens": records}, file, indent=1)
            file.write("\n")
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
        sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)
