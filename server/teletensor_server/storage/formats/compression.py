"""Text files that are compressed as a whole. They are streamed, and never held."""

import bz2
import contextlib
import gzip
import lzma
import sys
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from isal import igzip

from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import archives, blocks
from teletensor_server.storage.formats.groups import listing
from teletensor_server.storage.formats.stored import compression_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_WRITERS: dict[str, Any] = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd, "zstd": zstd}
_READERS = _WRITERS | {"gz": igzip}  # which expands over three times as fast, but packs loosely
# What each holds to read and to write, at its usual level.
_STATE_MIB = {"bz2": (4, 8), "xz": (9, 94), "zst": (3, 4), "zstd": (3, 4)}


@contextlib.contextmanager
def reading(location: Location, job: Job) -> Iterator[BinaryIO]:
    method = compression_of(location.name)
    with (
        location.open() as file,
        blocks.reserving(job, _STATE_MIB.get(method, (0, 0))[0] << 20),
        contextlib.ExitStack() as stack,
    ):
        if method == "zip":
            yield stack.enter_context(_only_member(zipfile.ZipFile(file)))
        else:
            yield stack.enter_context(_READERS[method].open(file)) if method else file


def _only_member(archive: zipfile.ZipFile) -> Any:
    members = archives.files_in(archive)
    if len(members) != 1:
        raise InvalidValueError(f"the archive has to hold one table, and has {listing(members)}")
    return archives.opened(archive, *members.values())


@contextlib.contextmanager
def writing(location: Location, job: Job) -> Iterator[BinaryIO]:
    method = compression_of(location.name)
    if method == "zip":
        raise UnsupportedError("a table is not saved in a zip archive: save it as .csv.gz")
    with (
        blocks.reserving(job, _STATE_MIB.get(method, (0, 0))[1] << 20),
        location.writing(job) as file,
        _WRITERS[method].open(file, "wb") if method else contextlib.nullcontext(file) as packed,
    ):
        yield packed
