"""A path that a client may use, and the errors that the client sees about it."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, TypeVar

from teletensor_protocol import errors
from teletensor_protocol.errors import AccessDeniedError, Error, FileMissingError, quote
from teletensor_server.runtime.cancelling import Cancellable
from teletensor_server.storage.files import consolidation, staging
from teletensor_server.storage.files.store import Draft, Entry, Parts, Stat, Store

_MAX_PATH_LENGTH = 4096
_MAX_PATH_DEPTH = 256  # making a folder with its parents takes the square of this in time
_SCRATCH = re.compile(rf"/[^'\"]*{re.escape(staging.PREFIX)}\d+/\w+/new/")

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Root:
    name: str  # empty for the embedded server's, which is the whole disk
    store: Store
    is_writable: bool
    hint: str  # how paths work on this server, for someone who has given a wrong one
    folder: str = ""  # where it is on a local disk, which clients are not told


def split(path: str, root_hint: str, *, is_confined: bool) -> Parts:
    """The names in a path, less empty ones and dots."""

    def refuse(what: str) -> Error:
        return AccessDeniedError(f"{quote(path)}: {what} refused. {root_hint}".strip())

    if "\0" in path or len(path) > _MAX_PATH_LENGTH:
        raise errors.InvalidPathError(f"{quote(path)} is too long or has a null character")
    parts = tuple(part for part in path.split("/") if part not in ("", "."))
    if len(parts) > _MAX_PATH_DEPTH:
        raise errors.InvalidPathError(f"{quote(path)} is over {_MAX_PATH_DEPTH} folders deep")
    if any(part.lower().startswith(staging.PREFIX) for part in parts):
        raise refuse("the name of the server's folder for partial files is")
    if is_confined:
        if "://" in path or "::" in path:
            raise refuse("URLs and '::' chains are")
        if path.startswith("/"):
            raise refuse("absolute paths are")
        if ".." in parts:
            raise refuse("'..' is")
    return parts


@dataclasses.dataclass(frozen=True)
class Location:
    """Made by `Roots.locate`. What it names need not exist. Its methods raise `Error`s."""

    root: Root
    parts: Parts
    shown: str  # the client's spelling

    @property
    def local_path(self) -> str | None:
        """For a library to read, if the root is on a local disk. A FIFO or device is refused.

        Below a folder, only `child` checks where links lead.
        """
        with self.reporting():
            return self.root.store.local_path(self.parts)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else self.root.name

    @property
    def parent(self) -> "Location":
        """A root is its own."""
        return dataclasses.replace(self, parts=self.parts[:-1])

    def checked(self) -> "Location":
        with self.reporting():
            self.root.store.check(self.parts)
        return self

    def child(self, relative: str) -> "Location":
        # An embedded server's user is free, but not a file that names other files.
        parts = split(relative, "", is_confined=True)
        inside = dataclasses.replace(
            self, parts=self.parts + parts, shown=self._shown_with(relative)
        )
        return inside.checked()

    def listed(self, entry: Entry) -> "Location":
        """The place of one of this folder's `entries`."""
        return Location(self.root, (*self.parts, entry.name), self._shown_with(entry.name))

    def _shown_with(self, relative: str) -> str:
        return f"{self.shown.rstrip('/')}/{relative}"

    def stat(self) -> Stat:
        with self.reporting():
            return self.root.store.stat(self.parts)

    def size(self) -> int:
        """It reads the file through, if its store cannot say."""
        if (size := self.stat().size) is not None:
            return size
        with self.reporting(), self.open() as file:
            return file.seek(0, os.SEEK_END)

    def stat_if_exists(self) -> Stat | None:
        try:
            return self.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return self.stat_if_exists() is not None

    def is_dir(self) -> bool:
        found = self.stat_if_exists()
        return found is not None and found.is_dir

    def entries(self) -> list[Entry]:
        with self.reporting():
            found = self.root.store.entries(self.parts)
        return sorted(entry for entry in found if not entry.name.startswith(staging.PREFIX))

    def children(self) -> list[str]:
        """The names in this folder, sorted."""
        return [entry.name for entry in self.entries()]

    def open(self) -> BinaryIO:
        """A seekable reader, to be used inside `reporting`."""
        with self.reporting():
            return self.root.store.open(self.parts)

    def read_range(self, start: int, stop: int) -> bytes:
        """Fewer bytes if the file ends before `stop`."""
        if min(start, stop) < 0:
            raise errors.InvalidValueError(f"{quote(self.shown)}: a range cannot be negative")
        with self.reporting():
            return self.root.store.read_range(self.parts, start, stop)

    def writing(self, job: Cancellable | None = None) -> AbstractContextManager[BinaryIO]:
        """Yields a file to write from start to end, which a remote root sends on as it fills.

        It then replaces this file, unless the block fails or `job` is cancelled.
        """
        self.check_writable()
        self.check_can_name_a_file()
        return self._swapping(self.root.store.writing(self.parts, job), is_folder=False)

    def replacing(self, job: Cancellable | None = None) -> AbstractContextManager[str]:
        """As `writing`, for those who seek: yields a local path at which nothing exists yet."""
        self.check_writable()
        self.check_can_name_a_file()
        return self._swapping(self.root.store.replacing(self.parts, job), is_folder=False)

    def replacing_folder(self, job: Cancellable | None = None) -> AbstractContextManager[Draft]:
        """Yields an empty local folder, which then replaces this one and all that is in it."""
        self.check_removable()
        return self._swapping(self.root.store.replacing_folder(self.parts, job), is_folder=True)

    @contextlib.contextmanager
    def _swapping(self, swap: AbstractContextManager[_T], *, is_folder: bool) -> Iterator[_T]:
        with self.reporting(), contextlib.ExitStack() as after_the_swap, swap as draft:
            yield draft
            after_the_swap.enter_context(self.changing(is_folder=is_folder))

    @contextlib.contextmanager
    def changing(self, *, is_folder: bool) -> Iterator[None]:
        """For a block that changes what is here. A Zarr store around it stays true."""
        with self.reporting(), consolidation.kept_current(self.root.store, self.parts, is_folder):
            yield

    def check_writable(self) -> None:
        if not self.root.is_writable:
            raise AccessDeniedError(
                f"{quote(self.shown)}: the root {quote(self.root.name)} is read-only. The server's "
                "operator can grant one with --writable-root"
            )

    def check_can_name_a_file(self) -> None:
        if self.shown.endswith(("/", "/.")):
            raise errors.IsAFolderError(f"{quote(self.shown)}: a path that ends so names a folder")

    def check_removable(self) -> None:
        self.check_writable()
        if not self.parts:
            raise AccessDeniedError(f"{quote(self.shown)}: a root cannot be removed or replaced")

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Re-raises the block's OSErrors as `Error`s about `shown`.

        Other exceptions pass, unless their text gives away where the root is.
        """
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and not isinstance(error, Error):
                raise self._reworded(error) from None
            if self._without_real_paths(str(error)) == str(error):
                raise
            translated = errors.translate(error)
            raise type(translated)(self._without_real_paths(str(translated))) from None

    def _reworded(self, error: OSError) -> Error:
        translated = errors.translate(error)
        text = f"{quote(self.shown)}: {self._without_real_paths(str(translated))}"
        if isinstance(translated, FileMissingError):
            hint = self.root.hint
            if self.root.store.is_missing():
                hint = f"The folder of the root {quote(self.root.name)} is itself missing"
            text = f"{quote(self.shown)}: No such file or directory. {hint}".strip(". ")
        return type(translated)(text)

    def _without_real_paths(self, text: str) -> str:
        text = _SCRATCH.sub("", text)
        if folder := self.root.folder:
            pattern = rf"(?<![\w.-]){re.escape(folder)}(?![\w.-])"  # "/data", but not "data/data"
            text = re.sub(pattern, self.root.name, text)
        return text
