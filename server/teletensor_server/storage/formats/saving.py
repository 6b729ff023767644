"""Writes arrays to a file."""

from collections.abc import Callable
from typing import Any

from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.backends import moving
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.spread import Slab, Streamed, streaming
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.formats import catalogue, regions, reporting
from teletensor_server.storage.formats.stored import Arrays


def save(
    roots: Roots, request: SaveRequest, value_of: Callable[[int], Value], backend: Backend, job: Job
) -> None:
    stop_if_cancelled(job)
    if len(request.ids) != (len(request.names) or 1) and not (request.is_dataset and request.ids):
        raise InvalidValueError("a save takes one array, or a name for each of several")
    if len(set(request.names)) < len(request.names):
        raise InvalidValueError("two arrays have the same name")
    location = roots.locate(request.path, write=True)
    if request.is_dataset or request.index:
        _check_options(request)
        values = list(map(value_of, request.ids))
        if request.index:
            return regions.save(location, request, values[0], job)
        from teletensor_server.storage.formats.datasets import saving as datasets

        return datasets.save(location, request, values, backend, job)
    codec = catalogue.codec_for(request)
    # A failed value raises here, before the file is touched.
    values = [value_of(tensor_id) for tensor_id in request.ids]
    catalogue.check_dtypes(request, [value.spec.dtype for value in values])
    found: list[Any] = []
    slab = Slab(job.account)
    is_in_blocks = catalogue.format_of(request).is_written_in_blocks and not request.HasField(
        "sparse"
    )
    for position, value in enumerate(values):
        if is_in_blocks and (device := streaming(value)):
            found.append(Streamed(value, device, slab))
        else:
            values[position] = moving.on_host(value, job.account)
            found.append(values[position].array)
    arrays: Arrays = dict(zip(request.names, found, strict=True)) if request.names else found[0]
    with reporting.writing(location):
        return codec.write(location, arrays, request, job)


def _check_options(request: SaveRequest) -> None:
    own = ("index", "key") if request.index else ("is_dataset", "compress")
    for field, _ in request.ListFields():
        if field.name not in ("attachment", "path", "format", "ids", *own):
            subject = "a part of an array" if request.index else "a Dataset"
            raise InvalidValueError(f"{field.name}= does not apply to {subject}")
