"""`ctx.files`: the files under the server's roots."""

import builtins
import dataclasses
import functools
import io
import operator
import os
import re
from collections.abc import Iterable
from typing import IO, Any, cast

from teletensor._files import local, paths, streams
from teletensor._files.channel import PIECE_BYTES, Channel, Outflow
from teletensor._files.paths import PathLike
from teletensor._remote.attachment import Attachment
from teletensor._transport import progress
from teletensor._transport.progress import Reading
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.v1.files_pb2 import FileRequest

Open = FileRequest.Open
_MODES = {"r": Open.READ, "w": Open.TRUNCATE, "a": Open.APPEND, "x": Open.CREATE}
_MAX_OFFSET = (1 << 63) - 1


@dataclasses.dataclass(frozen=True)
class FileInfo:
    """What `stat` finds. `mtime` is in seconds since the epoch; a bucket's folders have none."""

    size: int
    mtime: float | None
    is_dir: bool
    is_file: bool


class Files:
    """The server's files, as `ctx.files`. A path starts with a root's name, as in "data/x.npy".

    The embedded server has no roots, and takes paths as this process would. Nor has one reached by
    `ssh://`, whose paths start from your home folder there. Every call waits for the context's
    queued work, and raises Python's usual OSErrors.
    """

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._channel = Channel(attachment)

    def _path(self, path: PathLike) -> str:
        return paths.server_path(self._attachment, path)

    def list(self, path: PathLike = "") -> builtins.list[str]:
        """The names in a folder, sorted. With no path, those of the roots."""
        if path == "" and paths.has_whole_disk(self._attachment):
            path = os.curdir
        return [*self._channel.call(list=self._path(path)).names]

    def glob(self, pattern: PathLike) -> builtins.list[str]:
        r"""The paths that match, sorted. It knows `*`, `?`, `[a-z]`, `[^a]`, `**` and `\`."""
        sent, prefix = paths.server_pattern(self._attachment, pattern)
        found = (name.removeprefix(prefix) for name in self._channel.call(glob=sent).names)
        return [name for name in found if f"{name}/" != prefix and name]

    def stat(self, path: PathLike) -> FileInfo:
        """The size, time of change and kind of what is there."""
        info = self._channel.call(stat=self._path(path)).info
        mtime = info.mtime if info.HasField("mtime") else None
        return FileInfo(info.size, mtime, info.is_dir, info.is_file)

    def exists(self, path: PathLike) -> bool:
        """Whether anything is there. A path that is refused raises PermissionError."""
        return self._channel.call(find=self._path(path)).HasField("info")

    def isdir(self, path: PathLike) -> bool:
        """Whether a folder is there."""
        return self._channel.call(find=self._path(path)).info.is_dir

    def isfile(self, path: PathLike) -> bool:
        """Whether an ordinary file is there."""
        return self._channel.call(find=self._path(path)).info.is_file

    def mkdir(self, path: PathLike, *, parents: bool = False, exist_ok: bool = False) -> None:
        """Makes a folder, as `pathlib.Path.mkdir` does."""
        make = FileRequest.MakeFolder(path=self._path(path), parents=parents, exist_ok=exist_ok)
        self._channel.call(make_folder=make)

    def makedirs(self, path: PathLike, *, exist_ok: bool = True) -> None:
        """Makes a folder and its parents, unless they are there."""
        self.mkdir(path, parents=True, exist_ok=exist_ok)

    def remove(self, path: PathLike) -> None:
        """Deletes a file."""
        self._channel.call(remove_file=self._path(path))

    def rmdir(self, path: PathLike) -> None:
        """Deletes an empty folder."""
        self._channel.call(remove_folder=self._path(path))

    def rmtree(self, path: PathLike) -> None:
        """Deletes a folder and all that is in it. Links are deleted, not followed."""
        self._channel.call(remove_tree=self._path(path))

    def copy(self, source: PathLike, target: PathLike) -> None:
        """Copies a file on the server, over `target` if it exists. The roots can differ."""
        self._channel.call(copy=self._pair(source, target))

    def rename(self, source: PathLike, target: PathLike) -> None:
        """Moves a file, over `target` if it exists; or a folder, within a local disk."""
        self._channel.call(rename=self._pair(source, target))

    def _pair(self, source: PathLike, target: PathLike) -> FileRequest.Pair:
        return FileRequest.Pair(source=self._path(source), target=self._path(target))

    def open(
        self,
        path: PathLike,
        mode: str = "r",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        """A file object, as from the builtin: "r", "w", "a" or "x", with "b" for bytes.

        Text is UTF-8 by default. A reader can seek. A writer changes the file in place.
        """
        if not re.fullmatch("[rwax][bt]?|[bt][rwax]", mode):
            raise InvalidValueError(f"the mode is r, w, a or x, with b or t, not {quote(mode)}")
        options = encoding or "utf-8", errors, newline
        if "b" in mode and (encoding, errors, newline) != (None, None, None):
            raise InvalidValueError("a binary file takes no encoding, errors or newline")
        streams.check_text_options(*options)  # before the file is truncated
        name, kind = self._path(path), mode.strip("bt")
        with self._channel.new_handle() as handle:
            size = self._open(handle, name, _MODES[kind])
            file: Any
            if kind == "r":
                raw = streams.RawReader(self._channel, handle, name, size)
                file = streams.Reader(raw, PIECE_BYTES)
            else:
                writer = streams.Writer if "b" in mode else streams.TextBuffer
                file = writer(self._channel, handle, name, size, f"{kind}b")
            if "b" not in mode:
                file = streams.Text(file, *options, write_through=True)
            return cast(IO[Any], file)

    def _open(self, handle: int, name: str, mode: FileRequest.Open.Mode) -> int:
        return self._channel.call(open=Open(handle=handle, path=name, mode=mode)).info.size

    def read_bytes(self, path: PathLike, start: int = 0, stop: int | None = None) -> bytes:
        """The file's bytes from `start` up to `stop`, or to its end if that comes first."""
        start = min(operator.index(start), _MAX_OFFSET)
        stop = _MAX_OFFSET if stop is None else operator.index(stop)
        if min(start, stop) < 0:
            raise InvalidValueError(f"a range of bytes cannot be negative: {start} to {stop}")
        name = self._path(path)
        if stop - start <= PIECE_BYTES:
            read = FileRequest.Read(path=name, offset=start, size=max(stop - start, 0))
            return self._channel.call(read=read).data
        whole = io.BytesIO()
        self._receive(name, whole, start, stop)
        return whole.getvalue()

    def download(self, path: PathLike, local_path: PathLike) -> None:
        """Copies a file from the server. `local_path` is replaced only once it has all come."""
        name = self._path(path)
        with local.replacing(os.path.expanduser(local_path)) as file:
            self._receive(name, file, 0, _MAX_OFFSET)

    def _receive(self, name: str, file: IO[bytes], start: int, stop: int) -> None:
        with self._channel.new_handle() as handle:
            stop = min(stop, self._open(handle, name, Open.READ))
            self._channel.read(handle, start, stop, name, file.write)
            self._channel.call(close=handle)

    def write_bytes(self, path: PathLike, data: bytes | bytearray | memoryview) -> None:
        """Replaces the file's contents, all at once or not at all."""
        view = streams.as_bytes(data)
        starts = range(0, len(view), PIECE_BYTES)
        pieces = (bytes(view[i : i + PIECE_BYTES]) for i in starts)
        self._replace(self._path(path), pieces, len(view))

    def upload(self, local_path: PathLike, path: PathLike) -> None:
        """Copies a file to the server. `path` is replaced only once it has all come."""
        name = self._path(path)
        with open(os.path.expanduser(local_path), "rb") as file:
            pieces = iter(functools.partial(file.read, PIECE_BYTES), b"")
            self._replace(name, pieces, os.fstat(file.fileno()).st_size)

    def _replace(self, name: str, pieces: Iterable[bytes], size: int) -> None:
        with self._channel.new_handle() as handle, progress.reporter() as reporter:
            outflow = Outflow(self._channel, handle)
            outflow.on_answer = lambda done: reporter.show(Reading("uploading", done, size or None))
            outflow.open(name, Open.REPLACE)
            for piece in pieces:
                outflow.send(piece)
            outflow.send(b"", FileRequest.Write.CLOSE)

    def __repr__(self) -> str:
        return f"<teletensor files on {self._attachment.link.description}>"
