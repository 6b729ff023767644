"""Models, which onnxruntime runs.

`reading` puts a model's files into one ordinary tensor, laid out by `bundles`, and the other ops
take that tensor. Any client can make one, so `graphs` checks it whenever `sessions` builds from it.
`library` sets onnxruntime up, `signatures` and `lengths` say what a model takes and gives,
`watching` stops and meters the work, and `serving` is for the RPC `Call`.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.packs import models
from teletensor_server.backends.on_numpy.threaded.team import Team
from teletensor_server.packs import PackOp
from teletensor_server.runtime import halting


def _require_libraries() -> None:
    try:
        with halting.resting():
            from teletensor_server.bundled.onnx import sessions  # noqa: F401
    except ImportError as error:
        raise UnsupportedError(
            "a model needs onnxruntime where the server runs: "
            f"pip install 'teletensor[onnx]' ({error})"
        ) from None


def _read_model(team: Team, path: str) -> Array:
    _require_libraries()
    from teletensor_server.bundled.onnx import reading

    return reading.read(team, path)


def _load_model(team: Team, data: Array) -> Array:
    """Builds its session, and gives its signature."""
    _require_libraries()
    from teletensor_server.bundled.onnx import sessions

    return np.frombuffer(models.write(sessions.find(team, data).signature).encode(), np.uint8)


def _run_model(team: Team, data: Array, feeds: dict[str, Array], wanted: list[str]) -> list[Array]:
    _require_libraries()
    from teletensor_server.bundled.onnx import sessions

    return sessions.find(team, data).run(team, feeds, wanted)


def _in_the_worker(threaded: Callable[..., Any]) -> PackOp:
    """A fork would lose the sessions, so these ops have no plain form."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("a model runs only in the worker")

    op, declared = PackOp(refuse, threaded=threaded), PackOp(threaded)
    _, *parameters = declared.signature.parameters.values()
    op.signature, op.hints = declared.signature.replace(parameters=parameters), declared.hints
    return op


OPS = {
    "read_model": _in_the_worker(_read_model),
    "load_model": _in_the_worker(_load_model),
    "run_model": _in_the_worker(_run_model),
}
