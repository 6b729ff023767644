"""Reads a file: reserves memory for what a format describes, then has it filled."""

from collections.abc import Sequence

from teletensor_protocol import errors, indexing, layout, shapes, specs
from teletensor_protocol.errors import quote
from teletensor_protocol.indexing import Term
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device
from teletensor_server.backends.spread import SpreadDevice
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.formats import catalogue, parts, reporting
from teletensor_server.storage.formats.parts import Part
from teletensor_server.storage.formats.stored import Stored


def load(
    roots: Roots, request: LoadRequest, device: Device, job: Job
) -> tuple[list[str] | None, list[Value]]:
    """The arrays, on the device, and their names if the file has any."""
    stop_if_cancelled(job)
    location = roots.locate(request.path)
    codec, index = catalogue.codec_for(request), indexing.from_text(request.index)
    is_spread = isinstance(device, SpreadDevice) and catalogue.format_of(request).is_read_in_parts
    stat = location.stat() if is_spread else None
    values: list[Value] = []
    on_cluster: list[tuple[int, Part, Ints | None]] = []
    try:
        with (
            reporting.reading(location),
            codec.read(location, request, job) as contents,
        ):
            named = contents if isinstance(contents, dict) else {"": contents}
            for name, stored in named.items():
                with reporting.naming(name and quote(name)):
                    spec = _spec_of_part(stored, index)
                    values.append(Value(job.account, spec, 0 if is_spread else spec.nbytes))
            for position, (name, stored) in enumerate(named.items()):
                spec = values[position].spec
                picked = _ranges(stored.shape, index) if spec.nbytes else []
                if stat and spec.nbytes:
                    part = Part(
                        location,
                        stat,
                        request.SerializeToString(),
                        name,
                        (stored.shape, stored.dtype),
                        picked,
                        spec.shape,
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
    names = list(named) if isinstance(contents, dict) else None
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
