"""`Compressed` chunks, which Zstandard makes where a sample shows that they save time."""

import functools
import importlib
import importlib.util
import sys
import time
from typing import Any

import numpy as np

from teletensor_protocol.chunks import CHUNK_BYTES
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_protocol.v1.service_pb2 import Chunk, Compressed

_IS_STANDARD = sys.version_info >= (3, 14)
_LEVEL = 1
_MAX_SHUFFLE = 16
_SAMPLE_RUNS = 4
_RUN_BYTES = 8 << 10
_MAX_RATIO = 0.75  # random floats come to between 0.8 and 0.95
_MIN_RETURN = 2  # on the sender's time, since the receiver spends some too


@functools.cache
def is_available() -> bool:
    """Python can be built without Zstandard. This does not load it, which few links need."""
    try:
        return importlib.util.find_spec("_zstd" if _IS_STANDARD else "backports.zstd") is not None
    except ImportError:
        return False


def _zstd() -> Any:
    return importlib.import_module("compression.zstd" if _IS_STANDARD else "backports.zstd")


def compress(data: memoryview, itemsize: int, pace: float) -> bytes | None:
    """A serialized chunk, or None if it would not pay on a link of `pace` seconds a byte."""
    if len(data) < _SAMPLE_RUNS * _RUN_BYTES or len(data) % itemsize:
        return None
    octets = np.frombuffer(data, np.uint8)
    step = len(data) // _SAMPLE_RUNS // itemsize * itemsize
    sample = octets[: step * _SAMPLE_RUNS].reshape(-1, step)[:, :_RUN_BYTES].ravel()
    # Shuffling suits numbers that are close together, but hides those that are repeated.
    ratio, codec_pace, shuffle = min(_try(sample, x) for x in {1, itemsize})
    if ratio > _MAX_RATIO or (1 - ratio) * pace < _MIN_RETURN * codec_pace:
        return None
    frame = _frame(octets, shuffle)
    if len(frame) >= len(data):
        return None
    compressed = Compressed(frame=frame, size=len(data), shuffle=shuffle)
    return Chunk(compressed=compressed).SerializeToString()


def _try(sample: Array, shuffle: int) -> tuple[float, float, int]:
    _zstd()  # or its loading would be timed
    began = time.perf_counter()
    size = len(_frame(sample, shuffle))
    return size / len(sample), (time.perf_counter() - began) / len(sample), shuffle


def _frame(octets: Array, shuffle: int) -> bytes:
    frame: bytes = _zstd().compress(octets.reshape(-1, shuffle).T.ravel(), _LEVEL)
    return frame


def decompress(compressed: Compressed) -> memoryview:
    """Whatever the frame says, it takes no more memory than a few chunks."""
    if not is_available():
        raise UnsupportedError("a chunk is compressed, and this Python has no Zstandard")
    size, shuffle = compressed.size, max(compressed.shuffle, 1)
    if not 0 < size <= CHUNK_BYTES or shuffle > _MAX_SHUFFLE or size % shuffle:
        raise InvalidValueError(f"a compressed chunk cannot be {size} bytes in items of {shuffle}")
    zstd = _zstd()
    limits = {zstd.DecompressionParameter.window_log_max: CHUNK_BYTES.bit_length() - 1}
    decompressor = zstd.ZstdDecompressor(options=limits)
    try:
        data = decompressor.decompress(compressed.frame, size + 1)
    except zstd.ZstdError as error:
        raise InvalidValueError(f"a compressed chunk is damaged: {error}") from None
    if len(data) != size or not decompressor.eof or decompressor.unused_data:
        raise InvalidValueError(f"a compressed chunk is not one frame of {size} bytes")
    if shuffle == 1:
        return memoryview(data)
    items = np.empty((size // shuffle, shuffle), np.uint8)
    # Several times as fast as a transposed copy, whose inner loop would be one item.
    for i, plane in enumerate(np.frombuffer(data, np.uint8).reshape(shuffle, -1)):
        items[:, i] = plane
    return items.reshape(-1).data
