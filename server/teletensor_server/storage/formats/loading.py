"""Reads a file: reserves memory for what a format describes, then has it filled."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from teletensor_protocol import errors, indexing, layout, shapes, specs
from teletensor_protocol.errors import quote
from teletensor_protocol.indexing import Term
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1.formats_pb2 import LoadRequest, LoadResponse
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device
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
)
from teletensor_server.storage.formats.finding import Source
from teletensor_server.storage.formats.parts import Part
from teletensor_server.storage.formats.stored import Categories, Contents, Stored, named


def describe(roots: Roots, request: LoadRequest, job: Job) -> LoadResponse:
    with _opened(*finding.sources(roots, request, job), request, job) as contents:
        return describing.describe(contents)


def _opened(
    sources: list[Source], is_joined: bool, request: LoadRequest, job: Job
) -> AbstractContextManager[Contents]:
    return joining.read(sources, request, job) if is_joined else catalogue.opened(*sources[0], job)


def load(
    roots: Roots, request: LoadRequest, device: Device, job: Job
) -> tuple[dict[str, Categories | None], list[Value]]:
    """The arrays, on the device, and their names. One that has no name has the empty one."""
    sources, is_joined = finding.sources(roots, request, job)
    (location, own), index = sources[0], indexing.from_text(request.index)
    is_spread = isinstance(device, SpreadDevice) and not is_joined
    is_spread = is_spread and catalogue.format_of(own).is_read_in_parts
    stat = location.stat() if is_spread else None
    values: list[Value] = []
    on_cluster: list[tuple[int, Part, Ints | None]] = []
    try:
        with _opened(sources, is_joined, request, job) as contents:
            arrays = named(contents)
            for name, stored in arrays.items():
                with reporting.naming(name and quote(name)):
                    spec = _spec_of_part(stored, index)
                    values.append(Value(job.account, spec, 0 if is_spread else spec.nbytes))
            texts = [name for x in arrays.values() if x.categories for name in x.categories.names]
            categories.check_size(0, sum(len(x.encode()) + 4 for x in texts))
            for position, (name, stored) in enumerate(arrays.items()):
                spec = values[position].spec
                picked = _ranges(stored.shape, index) if spec.nbytes else []
                if stat and spec.nbytes:
                    whole = stored.shape, stored.dtype
                    part = Part(
                        location, stat, own.SerializeToString(), name, whole, picked, spec.shape
                    )
                    on_cluster.append((position, part, stored.chunk))
                    continue
                with reporting.naming(name and quote(name)):
                    values[position].array = parts.read(stored, picked, spec.shape)
        for position, part, chunk in on_cluster:
            _read_on_cluster(values[position], part, chunk, device)
    except BaseException:
        values.clear()  # a library may keep the error, and with it this frame
        raise
    names = {name: x.categories for name, x in arrays.items()}
    return names, [moving.to_device(value, device) for value in values]


def _read_on_cluster(value: Value, part: Part, chunk: Ints | None, device: Device) -> None:
    assert isinstance(device, SpreadDevice)
    unit = [1] * len(part.shape)
    if chunk:
        for own, axis in part.long_axes().items():
            unit[own] = max(chunk[axis] // abs(part.picked[axis].step), 1)
    moving.replace_array(value, device.load(value.spec, tuple(unit), part), device)


def _spec_of_part(stored: Stored, index: Sequence[Term]) -> Spec:
    shapes.check(stored.shape)
    with errors.translating("index="):
        _, shape, _ = indexing.select(stored.shape, layout.dense_strides(stored.shape), index)
    order = tuple(reversed(range(len(shape)))) if stored.is_column_major else None
    return specs.dense(shape, stored.dtype, order)


def _ranges(shape: Ints, index: Sequence[Term]) -> list[range]:
    """What a valid index picks on each axis."""
    terms = [term for term in index if term is not None]
    gap = terms.index(...) if ... in terms else len(terms)
    explicit = [term for term in terms if term is not ...]
    explicit[gap:gap] = [slice(None)] * (len(shape) - len(explicit))
    picked = (range(n)[term] for n, term in zip(shape, explicit, strict=True))
    return [x if isinstance(x, range) else range(x, x + 1) for x in picked]
