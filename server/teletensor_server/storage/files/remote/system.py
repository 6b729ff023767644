"""fsspec's calls for one root, with errors that give nothing away.

Only calls that take a path literally are used: `rm`, `copy`, `mv`, `put` and `cat` expand globs.
"""

import builtins
import concurrent.futures
import contextlib
import datetime
import errno
import functools
import io
import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, cast

import fsspec

from teletensor_protocol.errors import Error
from teletensor_server.runtime.cancelling import Cancellable, stop_if_cancelled
from teletensor_server.storage.files.store import Entry, Parts, Stat, os_error

_log = logging.getLogger(__name__)
# Here a file appears whole or not at all, and a folder is only the start of its files' names.
_BUCKET_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}  # with the extra for each
# Some S3 servers answer for a folder as for an empty file of one of these types.
_FOLDER_TYPES = {"httpd/unix-directory", "application/x-directory"}
_FOLDER = Stat(0, None, is_dir=True, is_file=False)
_CONCURRENT_CALLS = 16
_PART_BYTES = 8 << 20
_EQUAL_PARTS = 1500  # later ones grow, so that terabytes fit in the 10,000 that S3 takes
_ERRNOS = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}


class NoRangesError(Exception):
    """A web server gives this file only from its start."""


class _Upload(io.BufferedIOBase):
    """Only goes forward. Closing it commits nothing, since libraries close on failure too."""

    def __init__(self, send: Callable[[memoryview, int], None]) -> None:
        self._send, self._position = send, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _PART_BYTES):
            piece = view[start : start + _PART_BYTES]
            self._send(piece, self._position)
            self._position += len(piece)
        return len(view)


class RemoteSystem:
    def __init__(self, name: str, url: str) -> None:
        """Connects at first use, so that a store that is down does not stop the server."""
        self._name, self._url = name, url
        self._connecting = threading.Lock()
        schemes = [link.partition("://")[0] for link in url.split("::")]
        for scheme in schemes:
            _check_installed(name, scheme)
        self.is_bucket = len(schemes) == 1 and schemes[0] in _BUCKET_SCHEMES
        self._is_s3 = self.is_bucket and _BUCKET_SCHEMES[schemes[0]] == "s3"
        self.is_web = len(schemes) == 1 and schemes[0] in ("http", "https")
        if self.is_bucket and not url.partition("://")[2].strip("/"):
            raise ValueError(f"root {name!r}: the URL has to name a bucket")

    @functools.cached_property
    def _connection(self) -> tuple[Any, str]:
        with self._connecting:
            system, base = fsspec.core.url_to_fs(self._url, skip_instance_cache=True)
        system.dircache.use_listings_cache = False  # others write to the store too
        if self.is_web:  # or a range could be one of the compressed bytes
            headers = {**system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
            system.kwargs["headers"] = headers
        return system, base.rstrip("/")

    def _path(self, parts: Parts) -> str:
        system, base = self._connection
        return "/".join((base, *parts)) if base else system.root_marker + "/".join(parts)

    @contextlib.contextmanager
    def _using(self) -> Iterator[Any]:
        """A library's message can hold the bucket, the endpoint or a signed URL."""
        try:
            yield self._connection[0]
        except (Error, NoRangesError):
            raise
        except Exception as error:
            number = next((n for kind, n in _ERRNOS.items() if isinstance(error, kind)), None)
            if isinstance(error, OSError) and error.errno in (
                errno.ENOSPC,
                errno.EFBIG,
                errno.ENOTEMPTY,
            ):
                number = error.errno
            if number in (None, errno.EACCES):
                _log.warning("root %r: %r", self._name, error)
            if number is None:
                problem = f"the store failed with {type(error).__name__}; the server's log has more"
                raise os_error(errno.EIO, problem) from None
            raise os_error(number) from None

    def url(self, parts: Parts) -> str:
        if not self.is_bucket:  # other plug-ins' paths leave out the host
            return "/".join((self._url.rstrip("/"), *parts))
        with self._using() as system:
            return str(system.unstrip_protocol(self._path(parts)))

    def stat(self, parts: Parts) -> Stat:
        with self._using() as system:
            try:
                info = system.info(self._path(parts))
            except FileNotFoundError as error:
                # fsspec calls any failure of a web server a missing file, which Zarr would fill in.
                status = getattr(cause := error.__cause__, "status", None)
                if self.is_web and cause and status not in (404, 410):
                    raise PermissionError(status) if status in (401, 403) else cause from None
                if parts or not self.is_bucket:
                    raise
                _check_bucket(system, self._path(()).partition("/")[0])
                return _FOLDER  # a prefix can be empty
            if not parts or _is_folder(info):
                return _FOLDER
            # Some web servers answer HEAD with a length of 0, whatever the file.
            size = None if self.is_web and not info["size"] else _size(info)
            return Stat(size, _mtime(info), False, is_file=True, version=_version(info))

    def list(self, parts: Parts) -> builtins.list[Entry]:
        entries = {}
        with self._using() as system:
            path = self._path(parts)
            try:
                listing = system.ls(path, detail=True)
            except FileNotFoundError:
                if not self.is_bucket:
                    raise
                listing = []
            for info in listing:
                name = info["name"].rstrip("/").rpartition("/")[2]
                if info["name"].strip("/") != path.strip("/") and name not in ("", ".", ".."):
                    is_link = info["type"] == "link" or bool(info.get("islink"))
                    entries[name] = Entry(
                        name, info["type"] == "directory" and not is_link, is_link
                    )
        return [*entries.values()]

    def walk(
        self, top: Parts, job: Cancellable | None
    ) -> tuple[builtins.list[Parts], builtins.list[Parts]]:
        """The folders, parents first, and the files. They are relative to `top`."""
        folders: list[Parts] = [()]
        files: list[Parts] = []
        for folder in folders:
            stop_if_cancelled(job)
            for entry in self.list(top + folder):
                (folders if entry.is_dir else files).append((*folder, entry.name))
        return folders, files

    def each(
        self, call: Callable[[Parts], None], paths: Iterable[Parts], job: Cancellable | None
    ) -> None:
        """Overlaps the calls, where the plug-in is made for that."""

        def call_unless_cancelled(parts: Parts) -> None:
            stop_if_cancelled(job)
            call(parts)

        with self._using() as system:
            threads = _CONCURRENT_CALLS if system.async_impl else 1
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            for _ in pool.map(call_unless_cancelled, paths):
                pass

    def open(self, parts: Parts) -> tuple[Callable[[int, int], bytes], Callable[[], None]]:
        """Returns functions that read a range and that close the file."""
        with self._using() as system:
            file = system.open(self._path(parts), "rb", cache_type="none")

        def fetch(start: int, stop: int) -> bytes:
            with self._using():
                try:
                    file.seek(start)
                    return bytes(file.read(stop - start))
                except ValueError:
                    if self.is_web:
                        raise NoRangesError from None
                    raise

        def release() -> None:
            with self._using():
                file.close()

        return fetch, release

    def read(self, parts: Parts, start: int, stop: int) -> bytes:
        with self._using() as system:
            return bytes(system.cat_file(self._path(parts), start=start, end=stop))

    def download(self, parts: Parts, local_path: str, job: Cancellable | None) -> None:
        """In one request, which ends where the file does, whatever size the store gave."""
        # With headers, gcsfs does not split the download into ranges.
        options: dict[str, Any] = {"headers": {}} if self.is_bucket and not self._is_s3 else {}
        with self._using() as system:
            system.get_file(self._path(parts), local_path, callback=_Progress(job), **options)

    @contextlib.contextmanager
    def uploading(self, parts: Parts, job: Cancellable | None) -> Iterator[BinaryIO]:
        """Sends what is written in parts. In a bucket the file appears if the block ends well."""

        def send(piece: memoryview, position: int) -> None:
            stop_if_cancelled(job)
            with self._using():
                if self._is_s3:
                    file.blocksize = max(_PART_BYTES, position // _EQUAL_PARTS)
                file.write(piece)

        options = {"block_size": _PART_BYTES} if self.is_bucket else {}
        with self._using() as system:
            file = system.open(self._path(parts), "wb", **options)
        try:
            yield cast(BinaryIO, _Upload(send))
            stop_if_cancelled(job)
            with self._using():
                file.close()
        except BaseException:
            with contextlib.suppress(Exception):  # the first failure is the one to report
                if self.is_bucket:
                    file.closed = True  # or collecting it would commit what it has
                if self._is_s3:  # GCS forgets an unfinished upload by itself
                    file.discard()
                file.close()
            raise

    def upload(self, local_path: str, parts: Parts, job: Cancellable | None) -> None:
        stop_if_cancelled(job)
        # s3fs would hold ten parts of 50 MiB at once. S3 takes up to 10,000.
        part_bytes = _PART_BYTES * (1 + os.path.getsize(local_path) // (9000 * _PART_BYTES))
        options = {"chunksize": part_bytes} if self.is_bucket else {}
        with self._using() as system:
            system.put_file(local_path, self._path(parts), callback=_Progress(job), **options)

    def copy(self, source: Parts, target: Parts) -> None:
        with self._using() as system:
            try:
                system.cp_file(self._path(source), self._path(target))
            except NotImplementedError:
                with (
                    system.open(self._path(source), "rb") as reader,
                    system.open(self._path(target), "wb") as writer,
                ):
                    shutil.copyfileobj(reader, writer, _PART_BYTES)

    def move(self, source: Parts, target: Parts) -> None:
        with self._using() as system:
            # A plug-in's own `mv` is a rename. The inherited one expands globs.
            if type(system).mv is not fsspec.AbstractFileSystem.mv:
                system.mv(self._path(source), self._path(target))
                return
        self.copy(source, target)
        self.remove_file(source)

    def _s3_marker(self, parts: Parts) -> dict[str, str]:
        """For S3's own calls, since older releases of s3fs drop the slash."""
        bucket, _, key = self._path(parts).partition("/")
        return {"Bucket": bucket, "Key": f"{key}/"}

    def make_folder(self, parts: Parts) -> None:
        """In a bucket it is an empty object whose name ends in a slash, as consoles make."""
        with self._using() as system:
            if self._is_s3:
                system.call_s3("put_object", **self._s3_marker(parts))
            elif self.is_bucket:
                system.pipe_file(f"{self._path(parts)}/", b"")
            else:
                system.makedirs(self._path(parts), exist_ok=True)

    def remove_file(self, parts: Parts) -> None:
        with self._using() as system:
            system.rm_file(self._path(parts))

    def remove_folder(self, parts: Parts) -> None:
        with contextlib.suppress(FileNotFoundError), self._using() as system:
            if self._is_s3:
                system.call_s3("delete_object", **self._s3_marker(parts))
            elif self.is_bucket:
                system.rm_file(f"{self._path(parts)}/")
            else:
                system.rmdir(self._path(parts))

    def remove_tree(self, top: Parts, job: Cancellable | None) -> None:
        folders, files = self.walk(top, job)
        self.each(lambda file: self.remove_file(top + file), files, job)
        for folder in reversed(folders):
            self.remove_folder(top + folder)


class _Progress(fsspec.Callback):  # type: ignore[misc]
    def __init__(self, job: Cancellable | None) -> None:
        super().__init__()
        self._job = job

    def call(self, *args: Any, **kwargs: Any) -> None:
        if self.value != self.size:  # after the last part it is too late
            stop_if_cancelled(self._job)


def _check_installed(name: str, scheme: str) -> None:
    try:
        fsspec.get_filesystem_class(scheme)
    except ValueError:
        raise ValueError(f"root {name!r}: no fsspec plug-in has the scheme {scheme!r}") from None
    except ImportError as error:
        extra = _BUCKET_SCHEMES.get(scheme)
        remedy = f"{scheme}:// needs pip install 'teletensor[{extra}]'" if extra else error
        raise ValueError(f"root {name!r}: {remedy}") from None


def _check_bucket(system: Any, bucket: str) -> None:
    with contextlib.suppress(PermissionError):  # the credentials may be for the prefix only
        try:
            system.info(bucket)
        except FileNotFoundError:
            system.ls(bucket)  # older releases of s3fs take an empty bucket for a missing one


def _is_folder(info: dict[str, Any]) -> bool:
    is_marker = info.get("ContentType") in _FOLDER_TYPES or info["name"].endswith("/")
    return info["type"] == "directory" or (is_marker and not info["size"])


def _size(info: dict[str, Any]) -> int | None:
    """GCS gives a gzip-encoded object's size as it is stored, and its bytes decompressed."""
    is_encoded = info.get("contentEncoding") not in (None, "", "identity")
    return None if is_encoded or info["size"] is None or info["size"] < 0 else int(info["size"])


def _version(info: dict[str, Any]) -> str:
    """The machines behind one web address can differ in their ETags, so the time comes first."""
    return next((str(info[x]) for x in ("generation", "Last-Modified", "ETag") if x in info), "")


def _mtime(info: dict[str, Any]) -> float | None:
    """Each plug-in has its own name and type for it."""
    for key in ("mtime", "LastModified", "last_modified", "created"):
        value = info.get(key)
        if isinstance(value, datetime.datetime):
            return value.timestamp()
        if isinstance(value, int | float):
            return float(value)
    return None
