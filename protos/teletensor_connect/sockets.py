"""Folders for Unix sockets, whose paths have to be short."""

import os
import tempfile

_MAX_PATH_BYTES = 100
_PREFIX = "teletensor-"


def fits(path: str | os.PathLike[str]) -> bool:
    return len(os.fsencode(path)) <= _MAX_PATH_BYTES


def private_folder(parent: str | None = None) -> str:
    """A new one that only this user can enter, in which the name "socket" fits."""
    parent = parent or tempfile.gettempdir()
    is_short = fits(os.path.join(parent, f"{_PREFIX}12345678", "socket"))
    return tempfile.mkdtemp(prefix=_PREFIX, dir=parent if is_short else "/tmp")
