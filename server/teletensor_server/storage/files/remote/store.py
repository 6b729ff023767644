"""A remote root's `Store`. It makes the checks that a disk would, and a bucket does not."""

import contextlib
import errno
import functools
import os
import re
import urllib.parse
from collections.abc import Iterator
from typing import BinaryIO, cast

from teletensor_server.runtime import jobs
from teletensor_server.runtime.cancelling import Cancellable
from teletensor_server.storage.files import staging
from teletensor_server.storage.files.remote import swapping
from teletensor_server.storage.files.remote.reader import RemoteReader
from teletensor_server.storage.files.remote.system import NoRangesError, RemoteSystem
from teletensor_server.storage.files.store import Draft, Entry, Parts, Stat, Store, os_error

# s3fs cuts a key at "?versionId=", and URL parsers drop control characters.
_MISREAD = re.compile(r"[\x00-\x1f]|\?versionId=")
_SEPARATOR = re.compile(r"[/\\?#;]")


class RemoteStore:
    def __init__(self, name: str, url: str) -> None:
        self._system = RemoteSystem(name, url)
        self._was_found = False
        self._arguments = name, url

    def __reduce__(self) -> tuple[object, ...]:
        """A cluster's worker opens the root for itself, with its own credentials."""
        return _reopened, self._arguments

    def is_missing(self) -> bool:
        """Once it is found, a missing file costs no second request."""
        if not self._was_found:
            try:
                self.stat(())
            except OSError as error:
                return isinstance(error, FileNotFoundError)
            self._was_found = True
        return False

    def check(self, parts: Parts) -> None:
        for part in parts:
            # A web server decodes "%2e%2e", and Windows splits at backslashes.
            pieces = _SEPARATOR.split(urllib.parse.unquote(part))
            if _MISREAD.search(part) or ".." in map(str.strip, pieces):
                raise os_error(errno.EACCES, "the store could take this name for another")
        if not self._system.is_bucket:
            self._refuse_links(parts)

    def _refuse_links(self, parts: Parts) -> None:
        """fsspec cannot say where one leads."""
        for depth, name in enumerate(parts):
            try:
                entries = self._system.list(parts[:depth])
            except (FileNotFoundError, NotADirectoryError):
                return
            if any(entry.is_link and entry.name.lower() == name.lower() for entry in entries):
                raise os_error(errno.EACCES, "symbolic links are not followed in this root")

    def local_path(self, parts: Parts) -> None:
        return None

    def address(self, parts: Parts) -> str:
        return self._system.url(parts)

    def stat(self, parts: Parts) -> Stat:
        return self._system.stat(parts)

    def _find(self, parts: Parts) -> Stat | None:
        try:
            return self.stat(parts)
        except FileNotFoundError:
            return None

    def _stat_file(self, parts: Parts) -> Stat:
        found = self.stat(parts)
        if found.is_dir:
            raise os_error(errno.EISDIR)
        return found

    def _check_folder(self, parts: Parts) -> None:
        if not self.stat(parts).is_dir:
            raise os_error(errno.ENOTDIR)

    def _check_parent(self, parts: Parts) -> None:
        """In a bucket a missing folder comes with the first file in it."""
        for depth in reversed(range(len(parts))):
            try:
                return self._check_folder(parts[:depth])
            except FileNotFoundError:
                if not self._system.is_bucket:
                    raise
        return None

    def _check_target(self, parts: Parts, *, is_dir: bool) -> None:
        found = self._find(parts)
        if found is None:
            self._check_parent(parts)
        elif found.is_dir != is_dir:
            raise os_error(errno.EISDIR if found.is_dir else errno.ENOTDIR)

    def entries(self, parts: Parts) -> list[Entry]:
        self._check_folder(parts)
        return self._system.list(parts)

    def open(self, parts: Parts) -> BinaryIO:
        before = self._stat_file(parts)
        stack = contextlib.ExitStack()
        copy = self._local_copy(parts, stack) if before.size is None else None
        if copy is None:
            fetch_range, release = self._system.open(parts)
            stack.callback(release)
        size = copy.seek(0, os.SEEK_END) if copy else before.size or 0

        def fetch(start: int, stop: int) -> bytes:
            nonlocal copy
            if copy is None:
                with contextlib.suppress(NoRangesError):
                    return fetch_range(start, stop)
                copy = self._local_copy(parts, stack)
            copy.seek(start)
            return copy.read(stop - start)

        def finish() -> None:
            stack.close()
            if self._find(parts) != before:  # ranges may have come from two versions
                raise os_error(errno.EIO, "the file changed while it was being read")

        return cast(BinaryIO, RemoteReader(fetch, size, finish))

    def _local_copy(self, parts: Parts, stack: contextlib.ExitStack) -> BinaryIO:
        """Of a file that can only be fetched whole. It has no name, and goes when it is closed."""
        with staging.temporary() as scratch:
            self._system.download(parts, f"{scratch}/copy", jobs.current.get())
            return stack.enter_context(open(f"{scratch}/copy", "rb"))

    def read_range(self, parts: Parts, start: int, stop: int) -> bytes:
        size = self._stat_file(parts).size
        if size is None or self._system.is_web:  # which may answer a range with the whole file
            with self.open(parts) as file:
                file.seek(start)
                return file.read(max(stop - start, 0))
        stop = min(stop, size)
        data = self._system.read(parts, start, stop) if start < stop else b""
        if len(data) != max(stop - start, 0):
            raise os_error(errno.EIO, "the file changed while it was being read")
        return data

    @contextlib.contextmanager
    def writing(self, parts: Parts, job: Cancellable | None) -> Iterator[BinaryIO]:
        self._check_target(parts, is_dir=False)
        with (
            swapping.replacing_file(self._system, parts, job) as new,
            self._system.uploading(new, job) as file,
        ):
            yield file

    @contextlib.contextmanager
    def replacing(self, parts: Parts, job: Cancellable | None) -> Iterator[str]:
        self._check_target(parts, is_dir=False)
        with staging.temporary() as scratch:
            path = f"{scratch}/new/{parts[-1]}"
            yield path
            with swapping.replacing_file(self._system, parts, job) as new:
                self._system.upload(path, new, job)

    @contextlib.contextmanager
    def replacing_folder(self, parts: Parts, job: Cancellable | None) -> Iterator[Draft]:
        self._check_target(parts, is_dir=True)
        with swapping.replacing_folder(self._system, parts, job) as draft:
            yield draft

    def make_folder(self, parts: Parts) -> None:
        if self._find(parts) is not None:
            raise os_error(errno.EEXIST)
        self._check_folder(parts[:-1])
        self._system.make_folder(parts)

    def remove_file(self, parts: Parts) -> None:
        self._stat_file(parts)
        self._system.remove_file(parts)

    def remove_folder(self, parts: Parts) -> None:
        self._check_folder(parts)
        swapping.sweep(self._system, parts)
        if self._system.list(parts):
            raise os_error(errno.ENOTEMPTY)
        self._system.remove_folder(parts)

    def remove_tree(self, parts: Parts, job: Cancellable) -> None:
        self._check_folder(parts)
        self._system.remove_tree(parts, job)

    def copy_directly(self, parts: Parts, store: Store, target: Parts) -> bool:
        if store is not self or not self._system.is_bucket:
            return False
        self._check_target(target, is_dir=False)
        self._system.copy(parts, target)
        return True

    def check_movable(self, parts: Parts, job: Cancellable) -> None:
        """Only trying tells."""

    def move_directly(self, parts: Parts, store: Store, target: Parts) -> bool:
        return False


@functools.cache
def _reopened(name: str, url: str) -> RemoteStore:
    return RemoteStore(name, url)
