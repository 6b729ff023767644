"""Writes arrays to a file."""

from collections.abc import Callable
from typing import Any

from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.backends import moving
from teletensor_server.backends.spread import Slab, Streamed
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.formats import catalogue, reporting
from teletensor_server.storage.formats.stored import Arrays


def save(roots: Roots, request: SaveRequest, value_of: Callable[[int], Value], job: Job) -> None:
    stop_if_cancelled(job)
    if len(request.ids) != (len(request.names) or 1):
        raise InvalidValueError("a save takes one array, or a name for each of several")
    if len(set(request.names)) < len(request.names):
        raise InvalidValueError("two arrays have the same name")
    location = roots.locate(request.path, write=True)
    codec = catalogue.codec_for(request)
    # A failed value raises here, before the file is touched.
    values = [value_of(tensor_id) for tensor_id in request.ids]
    catalogue.check_dtypes(request, [value.spec.dtype for value in values])
    found: list[Any] = []
    slab = Slab(job.account)
    for position, value in enumerate(values):
        if catalogue.format_of(request).is_written_in_blocks and Streamed.suits(value):
            found.append(Streamed(value, slab))
        else:
            values[position] = moving.on_host(value, job.account)
            found.append(values[position].array)
    arrays: Arrays = dict(zip(request.names, found, strict=True)) if request.names else found[0]
    with reporting.writing(location):
        codec.write(location, arrays, request, job)
