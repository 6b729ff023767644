"""The Load and Save calls, which move arrays between an attachment's table and files."""

from typing import Any

from teletensor_protocol import errors
from teletensor_protocol.errors import InvalidValueError, StateError
from teletensor_protocol.v1.formats_pb2 import (
    Categories,
    LoadRequest,
    LoadResponse,
    SaveRequest,
    Sparse,
)
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server.backends import moving
from teletensor_server.engine.table import Failed, TensorTable
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.formats import loading, saving


class _Bundle(Failed):
    """A load's arrays under one id, which a client can free before it knows how many they are."""

    __slots__ = ("values",)

    def __init__(self, values: list[Value]) -> None:
        super().__init__(errors.to_failure(StateError("the loaded arrays are not yet unpacked")))
        self.values = values


def load(roots: Roots, table: TensorTable, request: LoadRequest, job: Job) -> LoadResponse:
    if request.unpack:
        _unpack(table, request.id, request.unpack)
        return LoadResponse()
    if request.describe:
        return loading.describe(roots, request, job)
    if request.id:
        table.check_free([request.id])
    device = table.backend.find(request.device)
    if request.as_dataset:
        from teletensor_server.storage.formats.datasets import opening

        values = opening.load(roots, request, device, job)
        names: list[tuple[str, Any]] = [(str(i), None) for i in range(len(values))]
    else:
        names, values = loading.load(roots, request, device, job)
    table.check_room([value.spec for value in values])
    response = LoadResponse(is_named=not names or any(name for name, _ in names))
    for (name, note), value in zip(names, values, strict=True):
        loaded = response.arrays.add(name=name, header=moving.header(value))
        if isinstance(note, Sparse):
            loaded.sparse.CopyFrom(note)
        elif note is not None:
            loaded.categories.CopyFrom(Categories(names=note.names))
        if not request.id:
            loaded.id = table.fresh_id()
            table.entries[loaded.id] = value
    if request.id:
        table.entries[request.id] = _Bundle(values)
    return response


def _unpack(table: TensorTable, bundle_id: int, first_id: int) -> None:
    """It runs even in a cancelled job, since the client already has handles on these ids."""
    bundle = table.entry(bundle_id)
    if not isinstance(bundle, _Bundle):
        raise InvalidValueError(f"the id {bundle_id} holds no load's arrays")
    table.check_free(range(first_id, first_id + len(bundle.values)))
    table.entries.update(enumerate(bundle.values, first_id))
    del table.entries[bundle_id]


def save(roots: Roots, table: TensorTable, request: SaveRequest, job: Job) -> Empty:
    saving.save(roots, request, table.fetch, table.backend, job)
    return Empty()
