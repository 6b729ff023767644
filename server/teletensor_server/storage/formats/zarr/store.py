"""One Zarr array's folder, as a store for the library."""

import asyncio
import builtins
import contextlib
from collections.abc import Iterable
from typing import Any, NoReturn

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files import changes
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks


def _span(chunk: Location, byte_range: Any) -> tuple[int, int]:
    if isinstance(byte_range, RangeByteRequest):
        return byte_range.start, byte_range.end
    size = chunk.size()
    if byte_range is None:
        return 0, size
    is_offset = isinstance(byte_range, OffsetByteRequest)
    return byte_range.offset if is_offset else max(size - byte_range.suffix, 0), size


class ArrayStore(Store):  # type: ignore[misc]
    """Serves the metadata that was checked, and chunks that the root confines like any path."""

    supports_writes = supports_deletes = True
    supports_partial_writes = supports_listing = False

    def __init__(
        self, folder: Location, metadata: dict[str, bytes], job: Job, is_writable: bool
    ) -> None:
        super().__init__(read_only=not is_writable)
        self._folder, self._metadata, self._job = folder, metadata, job
        self.reservations = contextlib.ExitStack()  # for what has been read, until it is closed

    def __eq__(self, other: object) -> bool:
        return self is other

    def _read(self, key: str, byte_range: Any) -> bytes | None:
        if key in self._metadata:
            return self._metadata[key]
        chunk = self._folder.child(key)
        try:
            start, stop = _span(chunk, byte_range)
            self.reservations.enter_context(blocks.reserving(self._job, max(int(stop - start), 0)))
            return chunk.read_range(start, stop)
        except FileNotFoundError:  # which is how Zarr stores a chunk of fill values
            return None

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]
    ) -> builtins.list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._read, key, RangeByteRequest(0, 1)) is not None

    def _write(self, key: str, data: Any) -> None:
        chunk = self._folder.child(key)
        if self.read_only or key in self._metadata:
            self._refuse()
        changes.make_folder(chunk.parent, parents=True, exist_ok=True)
        with chunk.writing(self._job) as file:
            file.write(data)

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self._write, key, value.as_numpy_array().data)

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise PermissionError("the store has only one array's chunks")

    delete = list = list_dir = list_prefix = _refuse
