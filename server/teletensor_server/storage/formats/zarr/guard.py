"""A codec that goes before each of a Zarr array's decompressors, and refuses what expands too far.

The decompressors allocate whatever the data asks for, and only then is its size compared.
"""

import asyncio
import bz2
import dataclasses
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any

import numcodecs
from zarr.abc.codec import BytesBytesCodec
from zarr.registry import register_codec

from teletensor_protocol.errors import InvalidValueError
from teletensor_server.storage.formats import blocks

_NAME = "teletensor.guard"
_ZSTD_MAGIC = 0xFD2FB528
_ZSTD_BLOCK = 128 << 10


def _number(data: memoryview, start: int, length: int) -> int:
    return int.from_bytes(data[start : start + length], "little")


def _zstd_size(data: memoryview, settings: Any, limit: int) -> int:
    """What its frames declare or, if one does not, the most that its blocks can hold (RFC 8878)."""
    at = size = 0
    while at < len(data):
        if _number(data, at, 4) != _ZSTD_MAGIC:  # a frame to skip, or damage
            at += 8 + _number(data, at + 4, 4)
            continue
        flags = data[at + 4]
        is_single = flags >> 5 & 1
        at += 6 - is_single + (0, 1, 2, 4)[flags & 3]
        width = (is_single, 2, 4, 8)[flags >> 6]
        declared, most = _number(data, at, width) + 256 * (width == 2), 0
        at, header = at + width, 0
        while not header & 1 and at < len(data):
            header = _number(data, at, 3)
            kind, length = header >> 1 & 3, header >> 3
            most += _ZSTD_BLOCK if kind == 2 else length
            at += 3 + (1 if kind == 1 else length)
        at += 4 * (flags >> 2 & 1)
        size += declared if width else most
    return size


def _blosc_size(data: memoryview, settings: Any, limit: int) -> int:
    if not 16 <= _number(data, 12, 4) <= len(data):  # Blosc would read on, into the heap
        raise InvalidValueError("a chunk is damaged: it is shorter than its header says")
    return _number(data, 4, 4)


def _streamed(stream: Any, limit: int) -> int:
    size = 0
    while size <= limit and (piece := stream.read(min(limit + 1, blocks.BLOCK_BYTES))):
        size += len(piece)
    return size


def _lzma_size(data: memoryview, settings: Any, limit: int) -> int:
    options = {key: settings[key] for key in ("format", "filters") if key in settings}
    return _streamed(lzma.LZMAFile(io.BytesIO(data), **options), limit)


# Each takes the data and the codec's settings. It need not count beyond the limit.
_SIZES: dict[str, Callable[[memoryview, Any, int], int]] = {
    "blosc": _blosc_size,
    "bz2": lambda data, _, limit: _streamed(bz2.BZ2File(io.BytesIO(data)), limit),
    "gzip": lambda data, _, limit: _streamed(gzip.GzipFile(fileobj=io.BytesIO(data)), limit),
    "lz4": lambda data, _, limit: _number(data, 0, 4),
    "lzma": _lzma_size,
    "vlen-utf8": lambda data, _, limit: 8 * _number(data, 0, 4),  # a pointer for each string
    "zlib": lambda data, _, limit: len(zlib.decompressobj().decompress(data, limit + 1)),
    "zstd": _zstd_size,
}


def _check(data: Any, codec: str, settings: Any, limit: int) -> None:
    slack = _ZSTD_BLOCK if codec == "zstd" else 0  # its last block may have been counted as full
    if _SIZES[codec](memoryview(data).cast("B"), settings, limit) > limit + slack:
        raise InvalidValueError(f"a chunk is damaged: it expands to over {limit:,} bytes")


@dataclasses.dataclass(frozen=True)
class _Format3(BytesBytesCodec):  # type: ignore[misc]
    configuration: dict[str, Any] = dataclasses.field(hash=False)
    name: str = _NAME
    is_fixed_size = True

    async def _decode_single(self, chunk_bytes: Any, chunk_spec: Any) -> Any:
        data = chunk_bytes.as_numpy_array()
        await asyncio.to_thread(_check, data, **self.configuration)
        return chunk_bytes

    async def _encode_single(self, chunk_bytes: Any, chunk_spec: Any) -> Any:
        return chunk_bytes

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        return input_byte_length


class _Format2(numcodecs.abc.Codec):  # type: ignore[misc]
    codec_id = _NAME

    def __init__(self, configuration: dict[str, Any]) -> None:
        self.configuration = configuration

    def decode(self, buf: Any, out: Any = None) -> Any:
        _check(numcodecs.compat.ensure_contiguous_ndarray(buf), **self.configuration)
        return buf

    def encode(self, buf: Any) -> Any:
        return buf


register_codec(_NAME, _Format3)
numcodecs.register_codec(_Format2)


def guarded(metadata: dict[str, Any], limit: int) -> dict[str, Any]:
    """The metadata of the same array, with no decompressor able to give over `limit` bytes."""
    if metadata.get("zarr_format") == 3:
        return {**metadata, "codecs": _with_guards(metadata["codecs"], "name", limit)}
    codecs = [*(metadata.get("filters") or ()), *filter(None, [metadata.get("compressor")])]
    return {**metadata, "compressor": None, "filters": _with_guards(codecs, "id", limit) or None}


def _with_guards(codecs: list[Any], key: str, limit: int) -> list[Any]:
    """Codecs are listed in the order of encoding, so a guard follows its own."""
    result = []
    for codec in codecs:
        settings = codec if key == "id" else codec.get("configuration") or {}
        name = codec[key].removeprefix("numcodecs.")
        if name == "sharding_indexed":
            inner = _with_guards(settings["codecs"], key, limit)
            result.append({**codec, "configuration": {**settings, "codecs": inner}})
        else:
            result.append(codec)
        if name in _SIZES:
            configuration = {"codec": name, "settings": settings, "limit": limit}
            result.append({key: _NAME, "configuration": configuration})
    return result
