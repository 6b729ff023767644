"""Opens one of a file's datasets to write into it."""

import contextlib
from collections.abc import Iterator

import h5py

from teletensor_protocol import dtypes
from teletensor_protocol.errors import InvalidKeyError, StateError, UnsupportedError, quote
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.syncing import sync
from teletensor_server.storage.formats import cf
from teletensor_server.storage.formats.hdf5 import attributes, reading
from teletensor_server.storage.formats.stored import UNNAMED, Target


@contextlib.contextmanager
def updating(location: Location, key: str, job: Job) -> Iterator[Target]:
    if location.read_range(0, 3) == b"CDF":
        raise UnsupportedError("classic NetCDF cannot be written in part: save all of it anew")
    if (path := location.local_path) is None:
        raise UnsupportedError("a file in a bucket cannot be written in part: use Zarr")
    try:
        root = h5py.File(path, "r+")
    except BlockingIOError:
        raise StateError("a program has it open: close it there first") from None
    with root:
        dataset = root
        for name in filter(None, (key or UNNAMED).split("/")):
            if not isinstance(dataset, h5py.Group) or name not in list(dataset):
                raise InvalidKeyError(f"there is no {quote(key or UNNAMED)}: pass key=")
            dataset = reading.follow(dataset, name)
        if not isinstance(dataset, h5py.Dataset):
            raise InvalidKeyError(f"{quote(key)} is a group, and key= has to name an array")
        reading.check_is_an_array_here(dataset)
        found = attributes.read(dataset, cf.ATTRIBUTES)
        if "MATLAB_class" in dataset.attrs:
            raise UnsupportedError("a MATLAB matrix cannot be written in part")
        dtype = dtypes.canonical(dataset.dtype)
        yield Target(dataset.shape, dtype, dataset.chunks, found, dataset.__setitem__)
    sync(path)
