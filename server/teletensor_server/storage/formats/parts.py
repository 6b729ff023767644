"""The part of a stored array that a load asks for, as another machine can read it."""

import dataclasses
import sys
from collections.abc import Sequence

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import FileMissingError, StateError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Budget
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.store import Stat
from teletensor_server.storage.formats import catalogue, reporting
from teletensor_server.storage.formats.stored import Stored, named


def read(stored: Stored, picked: Sequence[range], shape: Ints) -> Array:
    """`shape` is that of the ranges, but for axes of length 1."""
    order = "F" if stored.is_column_major else "C"
    # Zeros, in case a library leaves part of a damaged file's array unwritten.
    array: Array = np.zeros(shape, stored.dtype, order)  # type: ignore[call-overload]
    if array.size:
        out = array.reshape([len(x) for x in picked], order=order)  # type: ignore[call-overload]
        picked = [x if len(x) > 1 else range(x.start, x.start + 1) for x in picked]
        directions = [slice(None, None, 1 if x.step > 0 else -1) for x in picked]
        ascending = tuple(x[direction] for x, direction in zip(picked, directions, strict=True))
        stored.fill(out[tuple(directions)] if picked else out, ascending)
    return array


@dataclasses.dataclass(frozen=True)
class Part:
    """It opens the file as the server does, so the root and the format make all their checks."""

    location: Location
    stat: Stat
    request: bytes
    name: str
    whole: tuple[Ints, DType]  # of the stored array
    picked: Sequence[range]
    shape: Ints

    def __str__(self) -> str:
        return quote(self.location.shown)

    def long_axes(self) -> dict[int, int]:
        """For each axis that is longer than 1, the stored array's."""
        own = [axis for axis, n in enumerate(self.shape) if n > 1]
        return dict(zip(own, [i for i, x in enumerate(self.picked) if len(x) > 1], strict=True))

    def __call__(self, ranges: Sequence[range], memory_limit: int | None) -> Array:
        job = Job(Account(Budget(memory_limit or sys.maxsize), Budget()), cancelled=False)
        request, picked = LoadRequest.FromString(self.request), list(self.picked)
        for own, axis in self.long_axes().items():
            picked[axis] = picked[axis][ranges[own].start : ranges[own].stop]
        self._check_unchanged()
        with (
            catalogue.opened(self.location, request, job) as contents,
            reporting.naming(self.name and quote(self.name)),
        ):
            stored = named(contents)[self.name]
            if (stored.shape, stored.dtype) != self.whole:
                raise StateError("it has changed since it was loaded: load it again")
            block = read(stored, picked, tuple(map(len, ranges)))
        self._check_unchanged()
        return block

    def _check_unchanged(self) -> None:
        """A chunk is read again if its worker dies, which may be long after the load."""
        found, shown = self.location.stat_if_exists(), quote(self.location.shown)
        if found is None:
            raise FileMissingError(
                f"{shown}: a worker does not find it. Workers need the server's files, at the same "
                "paths, for as long as the array is in use"
            )
        if found != self.stat:
            raise StateError(f"{shown} has changed since it was loaded, or a worker sees another")
