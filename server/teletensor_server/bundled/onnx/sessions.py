"""onnxruntime's sessions. Each is kept, and counted, while the array that it was built from is."""

import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, errors, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_server.backends.on_numpy.threaded.team import Team
from teletensor_server.bundled.onnx import bundles, graphs, lengths, library, signatures, watching
from teletensor_server.runtime import halting, pages
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.memory import Value

_MIN_SESSION_BYTES = 1 << 20
_MAX_THREADS, _MIN_SESSIONS = 1024, 16  # each session has threads of its own
_POLL_SECONDS = 0.05

_sessions: dict[int, "Session"] = {}  # by the id of the array
_building = threading.Lock()


class Session:
    _session: Any = None

    def __init__(self, team: Team, data: Array) -> None:
        job, gpus = team.job, library.gpu_providers()
        self._arena = library.arena(min(job.account.server.most, job.account.user.limit))
        self.used_at = time.monotonic()
        try:
            facts = watching.in_child(job, lambda: _try_out(data, builds=not gpus))
        except errors.Error as error:
            if type(error) is not errors.Error:
                raise
            raise InvalidValueError(f"onnxruntime cannot load the model: {error}") from None
        options = library.session_options(team.threads, is_shared=True)
        stop = functools.partial(options.set_load_cancellation_flag, True)
        self._session, _ = watching.on_a_thread(
            job, lambda: library.open_session(_serialized(data, options)[0], options, gpus), stop
        )
        self._arena.shrink()
        pages.trim_heap()
        nbytes = max(facts["nbytes"] or 0, len(data)) + _MIN_SESSION_BYTES
        self._counted = Value(job.account, specs.UNKNOWN, nbytes)
        self.signature = signatures.of(self._session, facts, len(data))
        self.watcher: Any = None  # a weak reference, whose callback drops it

    def run(self, team: Team, feeds: dict[str, Array], wanted: list[str]) -> list[Array]:
        if not wanted or len(set(wanted) & {x.name for x in self.signature.results}) < len(wanted):
            raise InvalidValueError(f"{quote(wanted)} are not the model's outputs")
        by_name = {x.name: x for x in self.signature.inputs}
        for name, x in feeds.items():
            if name not in by_name or by_name[name].dtype != dtypes.NAMES[x.dtype]:
                raise InvalidTypeError(f"the model has no input {quote(name)} of {x.dtype}")
        team.reserve(sum(x.nbytes for x in feeds.values() if not x.flags.c_contiguous))
        options = library.run_options()

        def run() -> list[Array]:
            dense = {name: np.asarray(x, order="C") for name, x in feeds.items()}
            with library.translating():
                return list(self._session.run(wanted, dense, options))

        def stop() -> None:
            options.terminate = True

        found: list[Array] = []
        self._arena.hold()
        try:
            found, gained = watching.on_a_thread(team.job, run, stop)
            team.reserve(2 * sum(x.nbytes for x in found))
            found[:] = [x.copy() for x in found]  # they lay in the arena, or in an input
        except BaseException:
            found.clear()
            self._arena.shrink()
            raise
        self._arena.linger(team.job.account, gained)
        return found

    def __del__(self) -> None:
        if self._session is not None:
            self._session = None
            self._arena.shrink()
            pages.trim_heap()


def find(team: Team, data: Array) -> Session:
    if data.dtype != np.uint8 or data.ndim != 1 or not data.flags.c_contiguous:
        raise InvalidTypeError("a model is a dense vector of uint8, as tt.load_model makes it")
    owner = _owner(team, data)
    key, pid = id(owner), os.getpid()
    if (session := _sessions.get(key)) is not None:
        session.used_at = time.monotonic()
        return session
    with _turn_to_build(team):
        if (session := _sessions.get(key)) is None:
            if isinstance(owner, np.ndarray):
                owner.flags.writeable = False  # so an update makes another array
            session = Session(team, data)
            session.watcher = weakref.ref(owner, lambda _: _drop(key, pid))
            if len(_sessions) >= max(_MAX_THREADS // team.threads, _MIN_SESSIONS):
                _drop(min(list(_sessions.items()), key=lambda x: x[1].used_at)[0], pid)
            _sessions[key] = session
    return session


def _drop(key: int, pid: int) -> None:
    if os.getpid() == pid:  # a forked child would wait for threads that it does not have
        _sessions.pop(key, None)


def _owner(team: Team, data: Array) -> Any:
    """The array that the tensor has on its own device, which outlives this op's view or copy."""
    value = next((x for x in team.inputs if _is_view(data, x.array)), None)
    if value is None:
        return data
    is_whole = value.base is not None and value.base.spec[:2] == value.spec[:2]
    return value.base.array if value.base and is_whole else value.array


def _is_view(data: Array, array: Any) -> bool:
    given = np.asarray(array)
    is_alike = given.shape == data.shape and given.dtype == data.dtype
    return bool(is_alike and given.ctypes.data == data.ctypes.data and given.flags.c_contiguous)


@contextlib.contextmanager
def _turn_to_build(team: Team) -> Iterator[None]:
    """A fork during another build could inherit a lock of onnxruntime's that is held."""
    with halting.resting():
        while not _building.acquire(timeout=_POLL_SECONDS):
            stop_if_cancelled(team.job)
    try:
        yield
    finally:
        _building.release()


def _serialized(data: Array, options: Any) -> tuple[bytes, Any, dict[str, str]]:
    """Gives the checked model as bytes and as a message, and what `unzip_maps` has replaced."""
    graph, files = bundles.split(data)
    model = graphs.parse(graph)
    graphs.check_operators(model)
    if buffers := graphs.attach_weights(model, files, copies_all=not library.TAKES_WEIGHTS):
        sizes = [len(x) for x in buffers.values()]
        options.add_external_initializers_from_files_in_memory(
            list(buffers), list(buffers.values()), sizes
        )
    replaced = graphs.unzip_maps(model)
    return graphs.serialize(model), model, replaced


def _try_out(data: Array, *, builds: bool) -> dict[str, Any]:
    """In a child, where a model that crashes onnxruntime or folds huge constants does no harm."""
    options = library.session_options(1, is_shared=False)
    text, model, replaced = _serialized(data, options)
    facts: dict[str, Any] = {"replaced": replaced, "derived": lengths.derive(model)}
    facts["declared"] = {
        x.name: lengths.declared(x.type) for x in (*model.graph.output, *model.graph.input)
    }
    del model
    pages.trim_heap()
    before = watching.resident_bytes() - len(text)
    session = library.open_session(text, options, []) if builds else None
    del text
    pages.trim_heap()
    return {**facts, "nbytes": session and watching.resident_bytes() - before}
