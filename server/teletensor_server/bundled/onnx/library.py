"""onnxruntime itself: its options, its memory and its errors."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

# Before onnxruntime loads, or it would report to its makers and write to the home folder.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import onnxruntime as ort

from teletensor_protocol import errors, specs
from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_server.runtime.memory import Account, Value

# The last releases for Python 3.10 do not.
TAKES_WEIGHTS = hasattr(ort.SessionOptions, "add_external_initializers_from_files_in_memory")

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_SILENT = 4  # errors are raised, and a client's text stays out of the log
_MIN_KEPT_BYTES, _KEPT_SHARE, _LINGER_SECONDS = 8 << 20, 1 / 8, 0.25
_NO_MEMORY = re.compile("Available memory of|Failed to allocate|bad_alloc|out of memory")
# Its status, and the place in its own source.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned |Status Message: "
    r"|/\S+\.(cc|h):\d+ [^()]*\(.*?\) |\b\w+\.(cc|h):\d+ \S+ "
)


def open_session(text: bytes, options: Any, providers: list[str]) -> Any:
    with translating():
        session = ort.InferenceSession(
            text, options, [*providers, _CPU], enable_fallback=False, read_config_from_model=False
        )
    session._model_bytes = None  # kept only for a change of providers
    return session


def run_options() -> Any:
    options = ort.RunOptions()
    options.log_severity_level = _SILENT
    return options


def session_options(threads: int, *, is_shared: bool) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _SILENT
    options.enable_cpu_mem_arena = is_shared
    entries = {
        "load_model_format": "ONNX",  # some bytes would pass for its own format too
        "use_env_allocators": str(int(is_shared)),
        "use_device_allocator_for_initializers": "1",
        "force_spinning_stop": "1",  # the next op wants the cores
    }
    for key, value in entries.items():
        options.add_session_config_entry(f"session.{key}", value)
    return options


def _idle_session(providers: list[str], *, is_shared: bool) -> Any:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, [0]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Not", ["x"], ["y"])], "idle", [x], [y])
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]
    )
    return open_session(
        model.SerializeToString(), session_options(1, is_shared=is_shared), providers
    )


@functools.cache
def gpu_providers() -> list[str]:
    """A build for CUDA lists its provider even on a machine that has no GPU."""
    if _CUDA in ort.get_available_providers():
        with contextlib.suppress(errors.Error):
            return [_CUDA] * (_CUDA in _idle_session([_CUDA], is_shared=False).get_providers())
    return []


class Arena:
    """Where all the runs of this process allocate. It refuses to grow beyond the limit."""

    def __init__(self, limit: int) -> None:
        kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
        place = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
        as_requested = 1  # and not by doubling
        config = ort.OrtArenaCfg({"max_mem": limit, "arena_extend_strategy": as_requested})
        ort.create_and_register_allocator(place, config)
        self._session = _idle_session([], is_shared=True)
        self._options = run_options()
        self._options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self._counted: list[Value] = []
        self._timer: threading.Timer | None = None

    def shrink(self) -> None:
        """Only the end of a run can do that."""
        self._session.run(None, {"x": np.empty(0, bool)}, self._options)
        self._counted.clear()

    def hold(self) -> None:
        if timer := self._timer:
            timer.cancel()

    def linger(self, account: Account, gained: int) -> None:
        """While there is ample room, the next run of a loop is spared its page faults."""
        nbytes = gained + sum(x.nbytes for x in self._counted)
        if not _MIN_KEPT_BYTES < nbytes < account.free_bytes * _KEPT_SHARE:
            self.shrink()
            return
        if gained:
            self._counted.append(value := Value(account, specs.UNKNOWN, 0))
            value.charge(gained)
        self._timer = timer = threading.Timer(_LINGER_SECONDS, self.shrink)
        timer.daemon = True
        timer.start()


arena = functools.cache(Arena)  # a worker has one user, and so one limit


@contextlib.contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        text = " ".join(_NOISE.sub("", str(error)).split())
        if isinstance(error, MemoryError) or _NO_MEMORY.search(text):
            raise errors.OutOfMemoryError(
                f"the model needs more memory than there is: {text}"
            ) from None
        is_missing = type(error).__name__ == "NotImplemented"
        raise (UnsupportedError if is_missing else InvalidValueError)(text) from None
