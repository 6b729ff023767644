"""Writes each array as a dataset, a block at a time."""

import h5py

from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.executor.jobs import Job
from teletensor_server.files.location import Location
from teletensor_server.formats import blocks, groups
from teletensor_server.formats.stored import Arrays, by_name


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    named = by_name(arrays)
    groups.check_paths(named)
    with (
        location.replacing(job) as path,
        open(path, "w+b") as file,  # so that a full disk is Python's own OSError
        h5py.File(file, "w", track_order=True) as root,
    ):
        for name, array in named.items():
            compression = "gzip" if request.compress and array.size > 1 else None
            dataset = root.create_dataset(name, array.shape, array.dtype, compression=compression)
            copies = (not array.flags.c_contiguous) + 2 * bool(compression)
            with blocks.reserving(job, copies * blocks.block_bytes(array, dataset.chunks)):
                for place, block in blocks.split(array, job, dataset.chunks):
                    dataset[place] = block
