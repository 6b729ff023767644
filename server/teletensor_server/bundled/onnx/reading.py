"""Reads a model, and the files of weights that it names, from under the roots."""

import dataclasses
import posixpath

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, StorageError, quote, translating
from teletensor_server.backends.on_numpy.threaded.team import Team
from teletensor_server.bundled.onnx import bundles, graphs, watching
from teletensor_server.packs.registry import INSTALLED
from teletensor_server.runtime import halting, pages
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.storage.files.location import Location

_BYTE = np.dtype(np.uint8)


def read(team: Team, path: str) -> Array:
    with halting.resting():
        location: Location = INSTALLED.locate(path)
        size = location.size()
    if size > graphs.MAX_BYTES:
        raise InvalidValueError(f"{quote(path)} is no ONNX file, since those are under 2 GiB")
    graph = team.vector(size, _BYTE)
    _fill(team, graph, location)
    with translating(quote(path)):
        names = watching.in_child(team.job, lambda: graphs.files_named_in(graphs.parse(graph)))
    folder = dataclasses.replace(location.parent, shown=posixpath.dirname(path))
    with halting.resting(), translating(f"the weights of {quote(path)}"):
        files = {name: folder.child(name) for name in names}
        sizes = [("", size), *((name, x.size()) for name, x in files.items())]
    header = bundles.header(sizes)
    data = team.vector(len(header) + sum(n for _, n in sizes), _BYTE)
    data[: len(header)] = header
    first, others = bundles.split(data)
    first[:] = graph
    for name, file in files.items():
        _fill(team, others[name], file)
    return data


def _fill(team: Team, rest: Array, location: Location) -> None:
    with halting.resting(), location.reporting(), location.open() as file:
        while len(rest):
            stop_if_cancelled(team.job)
            if not (piece := file.read(min(len(rest), pages.PIECE_BYTES))):
                raise StorageError(f"{quote(location.shown)} was cut short while it was read")
            rest[: len(piece)] = np.frombuffer(piece, _BYTE)
            rest = rest[len(piece) :]
