"""teletensor, and its limits: NumPy with no network, and grpcio with no arrays."""

import functools
import queue
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import harness
import numpy as np
from harness import CHUNK_BYTES

SMALL = ("roundtrip", "chain", "train", "call")
LARGE = ("formula", "compiled")
TRANSFERS = ("upload", "download")
SAMPLE = np.s_[::65_521]  # four elements of every MiB


class System:
    """A client. Its library is imported only by the processes that use it."""

    title: str
    packages: tuple[str, ...] = ()  # what must be installed
    workloads: tuple[str, ...] = SMALL + LARGE + TRANSFERS
    serve: Callable[[], None] | None = None  # runs in the server, and prints its address
    no_relay = ""  # why it cannot be given a delay
    is_restless = False  # it uses the processor while idle, so it is paused between its turns
    environment: Mapping[str, str] = {}  # of its processes
    xp: Any = np

    def __init__(self, address: str, *, is_far: bool = False) -> None:
        pass

    @classmethod
    def set_up(cls) -> None:
        """Runs before the server, the link or any thread starts."""

    def put(self, array: np.ndarray) -> Any:
        raise NotImplementedError

    def get(self, x: Any) -> np.ndarray:
        raise NotImplementedError

    def get_all(self, results: Iterable[Any]) -> list[np.ndarray]:
        return list(map(self.get, results))

    def sample(self, x: Any) -> np.ndarray:
        return self.get(x[SAMPLE])

    def copy(self, x: Any) -> Any:
        return x * 1.0

    def hold(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Makes `function(xp, ...)` one call to the server."""
        return functools.partial(function, self.xp)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The same, for large arrays."""
        return self.hold(function)

    def settle(self) -> None:
        """Waits for queued work, frees included."""
        self.get(self.put(np.zeros(1, np.float32)) + 1.0)

    def round_trips(self) -> int:
        return 0


class Numpy(System):
    title = "NumPy"
    workloads = ("chain", "train", "call", *LARGE)
    put = get = staticmethod(np.asarray)


class Teletensor(System):
    title = "teletensor"
    workloads = (*System.workloads, "write-large", "write-small")

    def __init__(self, address: str, *, is_far: bool = False) -> None:
        import teletensor as tt

        self.context = tt.connect(address or None)
        self.xp, self.put, self.get = tt, tt.asarray, tt.TensorHandle.resolve

    def get_all(self, results: Iterable[Any]) -> list[np.ndarray]:
        return list(self.xp.resolve(*results))

    def hold(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.xp.function(lambda *inputs: function(self.xp, *inputs))

    def round_trips(self) -> int:
        return self.context.stats().round_trips


class Embedded(Teletensor):
    title = "teletensor, embedded"
    workloads = TRANSFERS


def split(array: np.ndarray) -> Iterator[bytes]:
    """The size, and then the bytes."""
    raw = memoryview(array).cast("B")
    yield str(len(raw)).encode()
    yield from (bytes(raw[i : i + CHUNK_BYTES]) for i in range(0, len(raw), CHUNK_BYTES))


def join(chunks: Iterator[bytes]) -> np.ndarray:
    array = np.empty(int(next(chunks)), np.uint8)
    for index, chunk in enumerate(chunks):
        array.data[index * CHUNK_BYTES : index * CHUNK_BYTES + len(chunk)] = chunk
    return array.view(np.float32)


class Grpc(System):
    """Raw bytes on streams. A small array stays here, and is echoed to fetch it.

    The server keeps one large array, for which its sample stands.
    """

    title = "bare grpcio"
    workloads = ("roundtrip", *TRANSFERS)

    @staticmethod
    def serve() -> None:
        import grpc

        held = []

        def put(chunks: Iterator[bytes], _: object) -> bytes:
            held[:] = [join(chunks)]
            return held[0][SAMPLE].tobytes()

        methods = {
            "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _: iter(requests)),
            "Put": grpc.stream_unary_rpc_method_handler(put),
            "Get": grpc.unary_stream_rpc_method_handler(lambda *_: split(held[0])),
        }
        handlers = [grpc.method_handlers_generic_handler("B", methods)]
        server = grpc.server(ThreadPoolExecutor(4), handlers)
        port = server.add_insecure_port(f"{harness.HOST}:0")
        server.start()
        print(f"{harness.HOST}:{port}", flush=True)
        server.wait_for_termination()

    def __init__(self, address: str, *, is_far: bool = False) -> None:
        import grpc

        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.echoes = self.channel.stream_stream("/B/Echo")(iter(self.outgoing.get, None))

    def put(self, array: np.ndarray) -> Any:
        return array if array.size <= 16 else self.channel.stream_unary("/B/Put")(split(array))

    def get(self, x: Any) -> np.ndarray:
        if isinstance(x, bytes):
            return join(self.channel.unary_stream("/B/Get")(b""))
        self.outgoing.put(x.tobytes())
        return np.frombuffer(next(self.echoes), x.dtype)

    def sample(self, x: Any) -> np.ndarray:
        return np.frombuffer(x, np.float32)

    def copy(self, x: Any) -> Any:
        return x


OURS = {"teletensor": Teletensor, "embedded": Embedded}
LIMITS = {"numpy": Numpy, "grpc": Grpc}
