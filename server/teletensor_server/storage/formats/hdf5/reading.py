"""Finds a file's datasets and reads parts of them, without ever opening another file."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import IO, Any

import h5py
import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, LimitError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, cf, groups, raw
from teletensor_server.storage.formats.hdf5 import (
    anndata,
    attributes,
    chunks,
    matlab,
    netcdf,
    opening,
)
from teletensor_server.storage.formats.stored import Contents, Ranges, Stored, suffix_of

_MAX_SOFT_LINKS = 16  # HDF5's own limit
_STRINGS, _MAX_TEXT_BYTES = 256, 64 << 20


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with opening.opened(location) as (file, root):
        yield groups.choose(_File(file, root, request, job).group(root), request, job)


class _File:
    def __init__(self, file: IO[bytes], root: Any, request: LoadRequest, job: Job) -> None:
        self._file, self._job, self._as_stored = file, job, request.as_stored
        self._request, self._dimensions = request, netcdf.Dimensions(root)
        self._is_anndata = not request.as_stored and anndata.is_anndata(root)
        is_h5ad = self._is_anndata or (suffix_of(request) == "h5ad" and not request.as_stored)
        self._takes_sparse = is_h5ad and not request.as_dataset

    def group(self, group: Any) -> groups.Group:
        links = {name: name for name in group if self._as_stored or name not in matlab.INTERNAL}
        for name in [name for name in links if name.startswith(netcdf.RENAMED)]:
            links[name.removeprefix(netcdf.RENAMED)] = links.pop(name)

        @functools.cache
        def siblings() -> list[cf.Attributes]:
            own = (x for x in group if isinstance(group.get(x, getlink=True), h5py.HardLink))
            return [attributes.read(group[name], cf.OF_BOUNDED) for name in own]

        def member(name: str) -> Stored | groups.Group | None:
            return self._member(follow(group, links[name]), name, siblings)

        def own() -> dict[str, Any]:
            found, is_netcdf = attributes.own(group), self._request.as_dataset
            return {k: attributes.as_in_netcdf(x) for k, x in found.items()} if is_netcdf else found

        return groups.Group(links, member, own, self._is_anndata)

    def _plain(self, dataset: Any) -> Stored:
        return _describe(self._file, dataset, self._job, dataset.dtype)

    def _member(
        self, node: Any, name: str, siblings: Callable[[], list[cf.Attributes]]
    ) -> Stored | groups.Group | None:
        matlab_class = None if self._as_stored else matlab.class_of(node)
        find = functools.partial(_dataset_in, node)
        may_be_sparse = self._takes_sparse and isinstance(node, h5py.Group)
        if may_be_sparse and (matrix := anndata.sparse_matrix(node, find, self._plain)):
            return matrix
        if self._is_anndata and (codes := anndata.categorical(node, find, self._plain)):
            return codes
        if isinstance(node, h5py.Group):
            return self.group(node)
        if not isinstance(node, h5py.Dataset) or netcdf.is_bare_dimension(node):
            return None
        check_is_an_array_here(node)
        describe = functools.partial(_describe, self._file, node, self._job)
        if matlab_class:
            return matlab.matrix(node, matlab_class, describe)
        if self._request.as_dataset:
            return self._variable(node)
        stored = self._dimensions.padded(node, self._plain(node))
        found = attributes.read(node, cf.ATTRIBUTES)
        stored = stored._replace(
            attributes=attributes.own(node) if self._request.describe else found,
            dimensions=self._dimensions.names_of(node),
            chunk=node.chunks if self._request.describe else stored.chunk,
        )
        found = dict(cf.with_units_of_bounded(found, name, stored.shape, siblings))
        return cf.as_requested(stored, found, self._request, self._job)

    def _variable(self, dataset: Any) -> Stored:
        """As NetCDF's library has it, and so text too."""
        is_text = h5py.check_string_dtype(dataset.dtype) is not None
        stored = _text(dataset, self._job) if is_text else self._plain(dataset)
        stored = self._dimensions.padded(dataset, stored)
        if not self._request.describe:
            return stored
        found = {name: attributes.as_in_netcdf(x) for name, x in attributes.own(dataset).items()}
        return stored._replace(attributes=found, dimensions=self._dimensions.all_names_of(dataset))


def _text(dataset: Any, job: Job) -> Stored:
    """Characters stay bytes. Each string can be as long as the file, so few are read at a time."""
    is_strings = dataset.dtype.itemsize > 1
    tile = blocks.block_shape(dataset.shape, blocks.BLOCK_BYTES // _STRINGS if is_strings else 1)
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > _MAX_TEXT_BYTES:
        raise LimitError(f"a chunk of its text has over {_MAX_TEXT_BYTES >> 20} MiB")

    def fill(out: Array, ranges: Ranges) -> None:
        length, text = 0, dataset.asstr("utf-8", "replace") if is_strings else dataset
        for there, here in blocks.tiles(ranges, tile, job):
            out[here] = text[there]
            length += sum(map(len, np.ravel(out[here]))) if is_strings else 0
            if length > _MAX_TEXT_BYTES:
                raise LimitError(f"its text has over {_MAX_TEXT_BYTES >> 20} MiB")

    return Stored(dataset.shape, np.dtype(object if is_strings else "S1"), fill)


def _dataset_in(group: Any, name: str) -> Any:
    check_is_an_array_here(dataset := follow(group, name))
    return dataset


def follow(node: Any, name: str) -> Any:
    """Takes one link at a time, because HDF5 would follow a soft link into an external one."""
    pending, soft_links = [name], 0
    while pending:
        name = pending.pop()
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            node = node[name]
        elif isinstance(link, h5py.ExternalLink):
            raise InvalidValueError("it is an external link, and other files are never opened")
        elif link is None or (soft_links := soft_links + 1) > _MAX_SOFT_LINKS:
            raise InvalidValueError(f"it is a link that leads nowhere, at {quote(name)}")
        else:
            node = node.file if link.path.startswith("/") else node
            pending += [part for part in reversed(link.path.split("/")) if part not in ("", ".")]
    return node


def check_is_an_array_here(dataset: Any) -> None:
    # Before its shape is asked for, which can open a virtual dataset's sources.
    if dataset.is_virtual or dataset.external:
        kind = "is a virtual dataset" if dataset.is_virtual else "has external storage"
        raise InvalidValueError(f"it {kind}, and other files are never opened")
    if dataset.shape is None:
        raise InvalidValueError("it has a null dataspace, which is no array")


def _describe(file: IO[bytes], dataset: Any, job: Job, element: DType) -> Stored:
    """`element` is the dataset's dtype, or another view of the same bytes."""
    shape, dtype = dataset.shape, dtypes.canonical(element)
    if (start := _start_if_plain(dataset)) is not None:
        # HDF5 would call back into Python for each piece of a strided part.
        return Stored(shape, dtype, raw.RawReader(file, start, shape, element, job).fill)
    if dataset.chunks and dataset.id.get_create_plist().get_nfilters():
        reader = chunks.ChunkReader(dataset, element, job, is_as_numpy=_is_as_numpy(dataset))
        return Stored(shape, dtype, reader.fill, chunk=dataset.chunks)
    return Stored(shape, dtype, functools.partial(_fill, dataset, element, job))


def _fill(dataset: Any, element: DType, job: Job, out: Array, ranges: Ranges) -> None:
    """With no filter, HDF5 reads just the part of a chunk that is asked for."""
    tile = blocks.block_shape(dataset.shape, out.itemsize, dataset.chunks)
    with blocks.reserving(job, math.prod(map(min, tile, out.shape)) * out.itemsize):
        for there, here in blocks.tiles(ranges, tile, job):
            out[here] = dataset[there].view(element)


def _is_as_numpy(dataset: Any) -> bool:
    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


def _start_if_plain(dataset: Any) -> int | None:
    """Where the elements are in the file, if they lie there as they would in memory."""
    if dataset.chunks or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    return dataset.id.get_offset() if _is_as_numpy(dataset) and dataset.nbytes else None
