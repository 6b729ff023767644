"""Memory as the system sees it."""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Sequence

import numpy as np

from teletensor_protocol.dtypes import Array

PIECE_BYTES = 8 << 20  # of a long copy, which can stop or free memory between two

_libc = ctypes.CDLL(None)


def bytes_of(array: Array) -> Array:
    """A view of a row-major array."""
    return array.reshape(-1).view(np.uint8)


def give_back(data: Array) -> None:
    """Frees the whole pages among these bytes, which nobody may read again."""
    gap = -data.ctypes.data % mmap.PAGESIZE
    if (size := (len(data) - gap) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
        start = ctypes.c_void_p(data.ctypes.data + gap)
        _libc.madvise(start, ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def splice(pipe: int, parts: Sequence[bytes | memoryview]) -> bool:
    """Puts their pages into a pipe, uncopied, and says whether all went in. Only Linux can."""
    spans = [n for x in parts for n in (np.frombuffer(x, np.uint8).ctypes.data, len(x))]
    vector, count = (ctypes.c_size_t * len(spans))(*spans), ctypes.c_size_t(len(parts))
    return bool(_libc.vmsplice(pipe, vector, count, os.SPLICE_F_NONBLOCK) == sum(spans[1::2]))


def pour(pipe: int, data: Array) -> None:
    """Writes bytes that will not change, by their pages if Linux can. It waits for the reader."""
    while len(data):
        vector = (ctypes.c_size_t * 2)(data.ctypes.data, len(data))
        count = _libc.vmsplice(pipe, vector, ctypes.c_size_t(1), 0)
        data = data[count if count > 0 else os.write(pipe, data.data) :]


def trim_heap() -> None:
    """glibc keeps what arrays of up to 32 MiB have freed."""
    import psutil

    if hasattr(psutil, "heap_trim"):  # it has this only where it helps
        psutil.heap_trim()


def anonymous_file() -> int:
    """The descriptor of a file that has no name, so that no kill can leave it behind."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("teletensor")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
