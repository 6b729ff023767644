"""What each `FileRequest` does."""

from collections.abc import Iterable

from teletensor_protocol import MAX_MESSAGE_BYTES
from teletensor_protocol.errors import InvalidValueError, LimitError
from teletensor_protocol.v1.files_pb2 import FileInfo, FileRequest, FileResponse
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files import changes, globbing
from teletensor_server.storage.files.handles import Handles
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.files.store import Stat

_MAX_READ_BYTES = 16 << 20
_MAX_NAMES_BYTES = MAX_MESSAGE_BYTES // 2


class FileCalls:
    """One attachment's. These run on its queue, one at a time."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._handles = Handles()

    def run(self, request: FileRequest, job: Job) -> FileResponse:
        call = request.WhichOneof("call")
        if call not in ("write", "close", "discard"):  # a cancelled one still ends its handle
            stop_if_cancelled(job)
        locate = self._roots.locate
        match call:
            case "list":
                return _names(
                    locate(request.list).children() if request.list else self._roots.names
                )
            case "glob":
                return _names(globbing.matches(self._roots, request.glob, job))
            case "stat":
                location = locate(request.stat)
                found = location.stat()
                return _info(found._replace(size=location.size()) if found.size is None else found)
            case "find":
                return _info(self._find(request.find))
            case "read":
                return FileResponse(data=self._read(request.read))
            case "open":
                location = locate(
                    request.open.path, write=request.open.mode != FileRequest.Open.READ
                )
                return FileResponse(
                    info=FileInfo(size=self._handles.open(request.open, location, job))
                )
            case "make_folder":
                make = request.make_folder
                folder = self._writable(make.path)
                changes.make_folder(folder, parents=make.parents, exist_ok=make.exist_ok)
            case "remove_file":
                changes.remove_file(self._writable(request.remove_file))
            case "remove_folder":
                changes.remove_folder(self._writable(request.remove_folder))
            case "remove_tree":
                changes.remove_tree(self._writable(request.remove_tree), job)
            case "copy":
                changes.copy(locate(request.copy.source), self._writable(request.copy.target), job)
            case "rename":
                source = self._writable(request.rename.source)
                changes.rename(source, self._writable(request.rename.target), job)
            case "write":
                self._write(request.write, job)
            case "close":
                self._close_reader(request.close)
            case "discard":
                self._handles.discard(request.discard)
            case _:
                raise InvalidValueError("the file request is empty, or too new for this server")
        return FileResponse()

    def close(self) -> None:
        """The attachment has ended."""
        self._handles.discard_all()

    def _writable(self, path: str) -> Location:
        return self._roots.locate(path, write=True)

    def _find(self, path: str) -> Stat | None:
        try:
            return self._roots.locate(path).stat_if_exists()
        except FileNotFoundError:  # no such root
            return None

    def _read(self, read: FileRequest.Read) -> bytes:
        if read.size > _MAX_READ_BYTES:
            raise LimitError(f"a read takes up to {_MAX_READ_BYTES:,} bytes, not {read.size:,}")
        if read.HasField("handle"):
            return self._handles.reader(read.handle).read(read.offset, read.size)
        return self._roots.locate(read.path).read_range(read.offset, read.offset + read.size)

    def _write(self, write: FileRequest.Write, job: Job) -> None:
        writer = self._handles.writer(write.handle)
        try:
            writer.write(write, job)
        finally:
            if write.then == FileRequest.Write.CLOSE:
                self._handles.discard(write.handle)

    def _close_reader(self, handle: int) -> None:
        reader = self._handles.reader(handle)
        try:
            reader.close()
        finally:
            self._handles.discard(handle)


def _info(found: Stat | None) -> FileResponse:
    if found is None:
        return FileResponse()
    info = FileInfo(size=found.size, mtime=found.mtime, is_dir=found.is_dir, is_file=found.is_file)
    return FileResponse(info=info)


def _names(names: Iterable[str]) -> FileResponse:
    kept, nbytes = [], 0
    for name in names:
        kept.append(name.encode(errors="backslashreplace"))  # a disk's names need not be UTF-8
        nbytes += len(kept[-1]) + 3
        if nbytes > _MAX_NAMES_BYTES:
            raise LimitError(f"there are over {len(kept):,} names: ask for fewer with a glob")
    return FileResponse(names=[name.decode() for name in sorted(kept)])
