"""Memory as the system sees it."""

import ctypes
import mmap
import os
import tempfile

import numpy as np

from teletensor_protocol.dtypes import Array

PIECE_BYTES = 8 << 20  # of a long copy, which can stop or free memory between two


def bytes_of(array: Array) -> Array:
    """A view of a row-major array."""
    return array.reshape(-1).view(np.uint8)


def give_back(data: Array) -> None:
    """Frees the whole pages among these bytes, which nobody may read again."""
    gap = -data.ctypes.data % mmap.PAGESIZE
    if (size := (len(data) - gap) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
        start = ctypes.c_void_p(data.ctypes.data + gap)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), mmap.MADV_DONTNEED)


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
