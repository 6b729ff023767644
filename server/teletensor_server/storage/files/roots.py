"""The roots that the operator has granted, and the way from a client's path to one of them."""

import argparse
import contextlib
import os
import re
from pathlib import Path

from teletensor_protocol.errors import FileMissingError, quote
from teletensor_server.storage.files.local import LocalStore
from teletensor_server.storage.files.location import Location, Root, split
from teletensor_server.storage.files.store import Parts

_NAME = re.compile(r"\w[\w.-]*")
_LOCAL_SCHEME = re.compile(r"(file|local):(//(localhost(?=/))?)?")
_EMBEDDED_HINT = "The embedded server takes local paths"
_PERSONAL_HINT = "Over ssh, paths are the other machine's, and start from your home folder there"


class Roots:
    def __init__(self, roots: list[Root], hint: str = "") -> None:
        """`hint` is for a path that starts with none of them."""
        self._roots = {root.name: root for root in roots}
        self._hint = hint or _hint(self.names)

    @classmethod
    def from_flags(cls, args: argparse.Namespace) -> "Roots":
        """A ValueError stops the command."""
        grants = [(*_parse(flag), False) for flag in args.root]
        grants += [(*_parse(flag), True) for flag in args.writable_root]
        names = [name for name, _, _ in grants]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two roots have the name {name!r}")
        return cls([_root(*grant, _hint(names)) for grant in grants])

    @classmethod
    def whole_disk(cls, *, is_embedded: bool) -> "Roots":
        """For a server that only its own user can reach."""
        disk = LocalStore("/", is_confined=False)
        root = Root("", disk, is_writable=True, hint="" if is_embedded else _PERSONAL_HINT)
        return cls([root], f"{root.hint or _EMBEDDED_HINT}; for a URL, run a server with --root")

    @property
    def names(self) -> list[str]:
        return sorted(filter(None, self._roots))

    def holding(self, path: Path) -> str | None:
        """The name of a root on this machine through which clients would reach the path."""
        real = path.expanduser().resolve()
        for root in self._roots.values():
            if isinstance(root.store, LocalStore) and real.is_relative_to(root.folder or "/"):
                return root.name
        return None

    def locate(self, path: str, *, write: bool = False) -> Location:
        """Refuses a path that leads out of the roots, or with `write` into a read-only one.

        With the whole disk, the client makes its paths absolute, except those under `~NAME`.
        """
        name, *parts = self._split(path)
        location = Location(self._roots[name], tuple(parts), path)
        if write:
            location.check_writable()
        return location.checked()

    def check_spelling(self, pattern: str) -> None:
        """Refuses in a glob what `locate` would in a path."""
        with contextlib.suppress(FileNotFoundError):  # a wildcard can stand for the root
            self._split(pattern)

    def _split(self, path: str) -> Parts:
        """The root's name, and the names below it."""
        if "" in self._roots and path.startswith(("/", "~")):
            return ("", *split(_expanded(path), "", is_confined=False))
        parts = split(path, self._hint, is_confined=True)
        if not parts or parts[0] not in self._roots:
            raise FileMissingError(f"{quote(path)}: No such file or directory. {self._hint}")
        return parts


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("files")
    group.add_argument(
        "--root",
        action="append",
        default=[],
        metavar="NAME=URL",
        help="let clients read a folder, or a URL such as s3://bucket/prefix, as NAME; repeatable",
    )
    group.add_argument(
        "--writable-root",
        action="append",
        default=[],
        metavar="NAME=URL",
        help="the same, and let them write and delete there",
    )


def _expanded(path: str) -> str:
    """A `~NAME` that is no user's is a file in the home folder."""
    with contextlib.suppress(ValueError):  # a null character, which `split` refuses
        return os.path.join(os.path.expanduser("~"), os.path.expanduser(path))
    return path


def _hint(names: list[str]) -> str:
    if not names:
        return "Paths are the server's, and it has no roots: its operator grants them with --root"
    return f"Paths are the server's, and start with one of its roots: {', '.join(sorted(names))}"


def _parse(flag: str) -> tuple[str, str]:
    name, _, url = flag.partition("=")
    if not (_NAME.fullmatch(name) and url):
        # Not the flag itself: a URL can hold a password.
        raise ValueError(
            "a root is given as NAME=URL, such as data=/srv/data or lake=s3://bucket/prefix, "
            "with letters, digits, '_', '.' and '-' in its name"
        )
    return name, url


def _root(name: str, url: str, is_writable: bool, hint: str) -> Root:
    if scheme := _LOCAL_SCHEME.match(url):
        url = url[scheme.end() :]
    elif "://" in url:
        from teletensor_server.storage.files.remote.store import RemoteStore

        return Root(name, RemoteStore(name, url), is_writable, hint)
    folder = os.path.realpath(os.path.expanduser(url))
    if not (url and os.path.isdir(folder)):
        raise ValueError(f"root {name!r}: {url!r} is not a folder")
    return Root(name, LocalStore(folder), is_writable, hint, folder.rstrip("/"))
