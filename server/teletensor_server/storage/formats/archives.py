"""Zip archives, whose members are read in place and never unpacked."""

import collections
import contextlib
import dataclasses
import threading
import zipfile
from collections.abc import Iterator
from typing import IO, Any, cast

from teletensor_protocol.errors import UnsupportedError, quote
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.store import Entry, Parts, Stat


def files_in(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Without what macOS adds. Of two that have one name, the later counts."""
    members = {x.filename: x for x in archive.infolist() if not x.is_dir()}
    added = ("__MACOSX/", ".DS_Store")
    return {name: x for name, x in members.items() if not any(y in name for y in added)}


def opened(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile would decompress it all at once, whatever memory that takes.
        raise UnsupportedError(f"{quote(member.filename)} is compressed, and not with deflate")
    if member.flag_bits & 1:
        raise UnsupportedError(f"{quote(member.filename)} is encrypted")
    return archive.open(member)


@contextlib.contextmanager
def as_folder(location: Location) -> Iterator[Location]:
    """What the archive holds or, if that is one folder, what that holds."""
    with location.open() as file, zipfile.ZipFile(file) as archive:
        store = _Members(archive)
        top = store.entries(())
        start = (top[0].name,) if len(top) == 1 and top[0].is_dir else ()
        root = dataclasses.replace(
            location.root, store=cast(Any, store), is_writable=False, hint=""
        )
        yield Location(root, start, location.shown)


class _Members:
    """As much of a `Store` as reading by ranges takes."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._lock = archive, threading.Lock()
        self._files = {tuple(name.split("/")): x for name, x in files_in(archive).items()}
        self._folders: dict[Parts, set[str]] = collections.defaultdict(set, {(): set()})
        for parts in self._files:
            for depth, name in enumerate(parts):
                self._folders[parts[:depth]].add(name)

    def is_missing(self) -> bool:
        return False

    def check(self, parts: Parts) -> None:
        """A member is never a link."""

    def stat(self, parts: Parts) -> Stat:
        if parts in self._folders:
            return Stat(0, None, is_dir=True, is_file=False)
        return Stat(self._member(parts).file_size, None, is_dir=False, is_file=True)

    def entries(self, parts: Parts) -> list[Entry]:
        names = self._folders.get(parts, ())
        return [Entry(x, (*parts, x) in self._folders, False) for x in names]

    def read_range(self, parts: Parts, start: int, stop: int) -> bytes:
        with self._lock, opened(self._archive, self._member(parts)) as member:
            member.seek(start)
            return member.read(max(stop - start, 0))

    def _member(self, parts: Parts) -> zipfile.ZipInfo:
        if parts not in self._files:
            raise FileNotFoundError(2, "No such file or directory")
        return self._files[parts]
