"""NumPy's .npz: a zip archive of .npy files."""

import contextlib
import struct
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, groups, npy
from teletensor_server.storage.formats.stored import Arrays, Contents, Stored, by_name

# Of a member's local header, only the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")
_PIECE_BYTES = 256 << 10
_BUFFERS = 4  # of a piece, which zipfile reads, inflates and copies


class _MemberInPlace:
    """An uncompressed member, read in place: zipfile would read all that a seek passes."""

    def __init__(self, file: Any, member: zipfile.ZipInfo) -> None:
        file.seek(member.header_offset)
        lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        self._start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        self._file, self.read, self.readinto = file, file.read, file.readinto
        self.seek(0)

    def seek(self, offset: int) -> None:
        self._file.seek(self._start + offset)


class _Stream:
    """A member read through zipfile, which checks its sum. A long seek can be cancelled."""

    def __init__(self, member: Any, job: Job) -> None:
        self._member, self._job = member, job
        self.read = member.read

    def readinto(self, buffer: memoryview) -> int:
        return int(self._member.readinto(buffer[:_PIECE_BYTES]))

    def seek(self, offset: int) -> None:
        while self._member.read(min(offset - self._member.tell(), _PIECE_BYTES)):
            stop_if_cancelled(self._job)


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with location.open() as file, zipfile.ZipFile(file) as archive:
        members = {x.filename.removesuffix(".npy"): x for x in archive.infolist() if not x.is_dir()}

        def find(key: str) -> Stored:
            return _describe(file, archive, members[key], job)

        found = None
        if members.keys() >= {"format", "shape"} and not (
            request.HasField("key") or request.as_stored
        ):
            from teletensor_server.storage.formats import sparse_npz  # SciPy is slow to load

            found = sparse_npz.describe(archive, members, find)
        yield found or groups.choose(groups.Group(list(members), find), request, job)


def _describe(
    file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo, job: Job
) -> Stored:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile would decompress it all at once, whatever memory that takes.
        raise UnsupportedError("it is compressed by a method that NumPy does not write")

    @contextlib.contextmanager
    def opened(is_whole: bool) -> Iterator[_MemberInPlace | _Stream]:
        is_seekable = member.compress_type == zipfile.ZIP_STORED and not is_whole
        buffers = _BUFFERS * min(member.file_size, _PIECE_BYTES) * (not is_seekable)
        with blocks.reserving(job, buffers), archive.open(member) as stream:
            yield _MemberInPlace(file, member) if is_seekable else _Stream(stream, job)

    return npy.describe(opened, member.file_size, job)


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    method = zipfile.ZIP_DEFLATED if request.compress else zipfile.ZIP_STORED
    if request.HasField("sparse"):
        from teletensor_server.storage.formats import sparse, sparse_npz

        arrays = sparse_npz.members_of(sparse.to_save(request.sparse, arrays))
    with location.writing(job) as file, zipfile.ZipFile(file, "w", method) as archive:
        for name, array in by_name(arrays).items():
            if "\0" in name:
                raise InvalidValueError("a name in a zip archive cannot hold a null character")
            with (
                blocks.reserving(job, 2 * blocks.block_bytes(array) * request.compress),
                archive.open(f"{name}.npy", "w", force_zip64=True) as member,
            ):
                npy.write_array(member, array, job)
