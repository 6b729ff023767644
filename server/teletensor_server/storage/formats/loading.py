"""Reads a file: reserves memory for what a format describes, then has it filled.

An array that does not fit stays in its file, as does a large .npy, and is read as it is used.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from teletensor_protocol import indexing, shapes, specs
from teletensor_protocol.errors import OutOfMemoryError, quote
from teletensor_protocol.indexing import Term
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1.formats_pb2 import LoadRequest, LoadResponse, Sparse
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device
from teletensor_server.backends.sources import source
from teletensor_server.backends.spread import SpreadDevice
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.formats import (
    catalogue,
    categories,
    describing,
    finding,
    joining,
    parts,
    reporting,
    watching,
)
from teletensor_server.storage.formats.finding import Source
from teletensor_server.storage.formats.stored import Categories, Contents, Stored, named

_OPENED_NPY_BYTES = 256 << 20  # a smaller one is read in about a tenth of a second
_ALWAYS_READ_BYTES = 64 << 10


def describe(roots: Roots, request: LoadRequest, job: Job) -> LoadResponse:
    with _opened(*finding.sources(roots, request, job), request, job) as contents:
        return describing.describe(contents)


def _opened(
    sources: list[Source], is_joined: bool, request: LoadRequest, job: Job
) -> AbstractContextManager[Contents]:
    return joining.read(sources, request, job) if is_joined else catalogue.opened(*sources[0], job)


def load(
    roots: Roots, request: LoadRequest, device: Device, job: Job
) -> tuple[list[tuple[str, Categories | Sparse | None]], list[Value]]:
    """The arrays, on the device, and their names. One that has no name has the empty one.

    A sparse array is several, of which the first has its name.
    """
    sources, is_joined = finding.sources(roots, request, job)
    index, values = indexing.from_text(request.index), list[Value]()
    matrices: dict[str, tuple[Sparse, list[Value]]] = {}
    try:
        with _opened(sources, is_joined, request, job) as contents:
            everything = named(contents)
            arrays = {name: x for name, x in everything.items() if not x.sparse}
            for name in [name for name in everything if name not in arrays]:
                with reporting.naming(name and quote(name)):
                    matrices[name] = _load_sparse(everything[name], index, device, job)
            wanted = {}
            for name, stored in arrays.items():
                with reporting.naming(name and quote(name)):
                    wanted[name] = _spec_of_part(stored, index)
            texts = [name for x in arrays.values() if x.categories for name in x.categories.names]
            categories.check_size(0, sum(len(x.encode()) + 4 for x in texts))
            left = _reserve(values, wanted, arrays, sources, device, job)
            for value, (name, stored) in zip(values, arrays.items(), strict=True):
                if name not in left:
                    picked = parts.ranges_of(stored.shape, index) if value.spec.nbytes else []
                    with reporting.naming(name and quote(name)):
                        value.array = parts.read(stored, picked, value.spec.shape)
        files = [watching.Watched(x.location) for x in sources] if left else []
        for value, (name, stored) in zip(values, arrays.items(), strict=True):
            if name in left:
                leave(
                    value, parts.indexed(_source(files, sources, name, stored, job), index), device
                )
            else:
                moving.to_device(value, device)
        if left:
            watching.await_tick()
    except BaseException:
        values.clear()  # a library may keep the error, and with it this frame
        matrices.clear()
        value = None
        raise
    dense, names, found = iter(values), list[tuple[str, Categories | Sparse | None]](), []
    for name, stored in everything.items():
        note, own = matrices.get(name) or (stored.categories, [next(dense)])
        names += [(name, note), *[("", None)] * (len(own) - 1)]
        found += own
    return names, found


def _load_sparse(
    stored: Stored, index: Sequence[Term], device: Device, job: Job
) -> tuple[Sparse, list[Value]]:
    from teletensor_server.storage.formats import sparse  # SciPy is slow to load

    described, values = sparse.load(stored, index, job)
    for value in values:
        moving.to_device(value, device)
    return described, values


def leave(value: Value, elements: source.Source, device: Device) -> None:
    """Gives a new Value an array that the server does not read now."""
    holder: Any = device.overflow or device
    moving.replace_array(value, holder.load(elements), holder)


def _reserve(
    values: list[Value],
    wanted: dict[str, Spec],
    arrays: dict[str, Stored],
    sources: list[Source],
    device: Device,
    job: Job,
) -> set[str]:
    """Adds a Value for each. Gives the names of those that are to stay in their files."""
    (location, request), overflow = sources[0], device.overflow
    found = catalogue.format_of(request)
    can_stay = {
        name
        for name, x in arrays.items()
        if wanted[name].nbytes and (found.is_read_in_parts or x.pieces)
    }

    def reserve_all_but(left: set[str]) -> set[str]:
        values.clear()
        for name, spec in wanted.items():
            with reporting.naming(name and quote(name)):
                values.append(Value(job.account, spec, 0 if name in left else spec.nbytes))
        return left

    if isinstance(device, SpreadDevice):
        return reserve_all_but(can_stay)
    can_stay = {name for name in can_stay if wanted[name].nbytes > _ALWAYS_READ_BYTES}
    total = sum(x.nbytes for x in wanted.values())
    is_held = found.name == "npy" and len(sources) == 1 and location.local_path
    if is_held and total >= _OPENED_NPY_BYTES:
        return reserve_all_but(can_stay)
    can_stay = can_stay if overflow.is_automatic else set()
    try:
        # With no room to spare, it could be read but not used.
        return reserve_all_but(can_stay if total > 0.9 * overflow.memory_limit else set())
    except OutOfMemoryError:
        if not can_stay:
            raise
    return reserve_all_but(can_stay)


def _source(
    files: list[watching.Watched], sources: list[Source], name: str, stored: Stored, job: Job
) -> source.Source:
    if stored.pieces:
        pieces = zip(files, sources, stored.pieces.each, strict=True)
        return joining.as_source(
            stored, [parts.FileArray(x, y.request, name, z) for x, y, z in pieces]
        )
    location, request = sources[0]
    by_path = parts.FileArray(files[0], request, name, stored)
    if catalogue.format_of(request).name != "npy" or not (path := location.local_path):
        return by_path
    with reporting.reading(location):
        held = parts.HeldNpy(watching.Held(path, location.shown), job, by_path)
    if (held.shape, held.dtype) != stored[:2]:
        raise watching.changed(location.shown)
    return held


def _spec_of_part(stored: Stored, index: Sequence[Term]) -> Spec:
    shapes.check(stored.shape)
    shape = parts.shape_after(stored.shape, index)
    order = tuple(reversed(range(len(shape)))) if stored.is_column_major else None
    return specs.dense(shape, stored.dtype, order)
