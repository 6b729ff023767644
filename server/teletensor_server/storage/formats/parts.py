"""Reads parts of a stored array: now, or as a source that opens its file again for each."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import errors, indexing, layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import quote
from teletensor_protocol.indexing import Term
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.backends.sources import open_files, unpacked, views
from teletensor_server.backends.sources.source import (
    Grain,
    Plan,
    Ranges,
    Source,
    plain_grains,
    shape_of,
)
from teletensor_server.backends.view_plans import Flip
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import catalogue, npy, reporting
from teletensor_server.storage.formats.stored import Stored, named, unread
from teletensor_server.storage.formats.watching import Held, Watched


def shape_after(shape: Ints, index: Sequence[Term]) -> Ints:
    with errors.translating("index="):
        picked: Any = indexing.select(shape, layout.dense_strides(shape), index)[1]
    return tuple(picked)


def ranges_of(shape: Ints, index: Sequence[Term]) -> list[range]:
    """What a valid index picks on each axis."""
    terms = [term for term in index if term is not None]
    gap = terms.index(...) if ... in terms else len(terms)
    explicit = [term for term in terms if term is not ...]
    explicit[gap:gap] = [slice(None)] * (len(shape) - len(explicit))
    picked = (range(n)[term] for n, term in zip(shape, explicit, strict=True))
    return [x if isinstance(x, range) else range(x, x + 1) for x in picked]


def falling(picked: Sequence[range]) -> Flip:
    return Flip(tuple(axis for axis, x in enumerate(picked) if x.step < 0))


def indexed(x: Source, index: Sequence[Term]) -> Source:
    picked = ranges_of(x.shape, index)
    part = views.seen(views.sliced(x, list(map(views.ascending, picked))), falling(picked))
    return views.reshaped(part, shape_after(x.shape, index))


def read(stored: Stored, picked: Sequence[range], shape: Ints) -> Array:
    """`shape` is that of the ranges, but for axes of length 1."""
    order = "F" if stored.is_column_major else "C"
    # Zeros, in case a library leaves part of a damaged file's array unwritten.
    array: Array = np.zeros(shape, stored.dtype, order)  # type: ignore[call-overload]
    if array.size:
        out = array.reshape([len(x) for x in picked], order=order)  # type: ignore[call-overload]
        stored.fill(
            np.flip(out, falling(picked).axes) if picked else out,
            tuple(map(views.ascending, picked)),
        )
    return array


class _InFile(Source):
    is_lean = True

    def __init__(self, stored: Stored, shown: str, unit: Ints | None) -> None:
        shape, is_column_major = stored.shape, stored.is_column_major
        grains = plain_grains(shape, stored.dtype.itemsize, is_column_major=is_column_major)
        if unit:
            grains = [Grain(max(min(length, n), 1)) for length, n in zip(unit, shape, strict=True)]
        super().__init__(shape, stored.dtype, grains)
        self.file, self._is_packed = quote(shown), bool(unit)
        self._described = stored._replace(fill=unread, attributes={})

    def opened(self, job: Job) -> contextlib.AbstractContextManager[Stored | None]:
        raise NotImplementedError

    def read(self, ranges: Ranges, job: Job) -> Array:
        if self._is_packed and (kept := unpacked.current.get()):
            return kept.read(self, ranges, functools.partial(self._decode, job), job)
        return self._decode(job, ranges)

    def _decode(self, job: Job, ranges: Ranges) -> Array:
        with self.opened(job) as stored:
            return read(reporting.unchanged(stored, self._described), ranges, shape_of(ranges))

    def plan(self, ranges: Ranges) -> Plan:
        return Plan((), lambda _, reading: self.read(ranges, reading.job))


class FileArray(_InFile):
    """It opens the file as a load does, so the root and the format make all their checks."""

    def __init__(self, file: Watched, request: LoadRequest, name: str, stored: Stored) -> None:
        kind = catalogue.format_of(request)
        unit = stored.chunk if kind.is_read_in_parts else stored.shape
        super().__init__(stored, file.location.shown, unit)
        # Other formats and remote files hold buffers while they are open.
        self._can_stay_open = kind.name == "hdf5" and bool(file.location.local_path)
        self._watched, self._request, self._name = file, request.SerializeToString(), name

    @contextlib.contextmanager
    def opened(self, job: Job) -> Iterator[Stored | None]:
        location, files = self._watched.location, open_files.current.get()
        opener = functools.partial(
            catalogue.opened, location, LoadRequest.FromString(self._request), job
        )
        with self._watched.unchanged(), contextlib.ExitStack() as stack:
            if files and self._can_stay_open:
                contents = files.get(self, opener)
                stack.enter_context(reporting.reading(location))
            else:
                contents = stack.enter_context(opener())
            with reporting.naming(self._name and quote(self._name)):
                yield named(contents).get(self._name)


class HeldNpy(_InFile):
    """A cluster's workers get `by_path` in its place."""

    def __init__(self, file: Held, job: Job, by_path: FileArray | None = None) -> None:
        self._held, self._by_path = file, by_path
        with self.opened(job) as stored:
            super().__init__(stored, file.shown, None)
            stored.fill(np.empty([1] * self.ndim, self.dtype), tuple(x[-1:] for x in self.whole))

    def __reduce__(self) -> Any:
        return copy.copy, (self._by_path,)

    @contextlib.contextmanager
    def opened(self, job: Job) -> Iterator[Stored]:
        with self._held.open() as file:
            yield npy.describe(lambda _: contextlib.nullcontext(file), self._held.size, job)
