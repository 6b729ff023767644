"""The other ways to keep arrays in another process, each with the settings that measured best."""

import asyncio
import ctypes
import fcntl
import functools
import operator
import os
import pickle
import socket
import struct
import tempfile
import threading
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from harness import HOST

from race.systems import SAMPLE, SMALL, TRANSFERS, System

CORES = len(os.sched_getaffinity(0))
# NumPy asks for huge pages by itself. This has malloc do it for the others.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def leave_the_network() -> None:
    """Moves this process and its future children to a network that has only a loopback."""
    new_users, new_network, set_flags, up = 0x10000000, 0x40000000, 0x8914, 1
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    if unshare(new_network | (new_users if os.geteuid() else 0)):
        reason = os.strerror(ctypes.get_errno())
        raise OSError(f"it would listen on every interface, and gets no private network: {reason}")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


class Tensorflow(System):
    """Remote eager execution: asynchronous, with its thread pools, and XLA for large arrays."""

    title = "TensorFlow"
    packages = ("tensorflow",)
    environment: Mapping[str, str] = {**HUGE_PAGES, "TF_CPP_MIN_LOG_LEVEL": "3"}

    @classmethod
    def set_up(cls) -> None:
        del os.environ["OMP_NUM_THREADS"]
        # Both ends listen on 0.0.0.0, whatever host they are given, and run what they are sent.
        leave_the_network()

    @staticmethod
    def serve() -> None:
        import tensorflow as tf

        with socket.create_server((HOST, 0)) as free:
            address = f"{HOST}:{free.getsockname()[1]}"
        server = tf.distribute.Server({"worker": [address]})
        print(address, flush=True)
        server.join()

    def __init__(self, address: str, *, is_far: bool = False) -> None:
        import tensorflow as tf

        tf.config.experimental_connect_to_host(address)
        tf.config.experimental.set_synchronous_execution(False)
        self.scope = tf.device("/job:worker/replica:0/task:0/device:CPU:0")
        self.scope.__enter__()
        self.function, self.put, self.get = tf.function, tf.identity, lambda x: x.numpy()
        self.xp = SimpleNamespace(
            tanh=tf.tanh, sqrt=tf.sqrt, sum=tf.reduce_sum, matrix_transpose=tf.transpose
        )

    def hold(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.function(lambda *inputs: function(self.xp, *inputs))

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = self.function(lambda *inputs: function(self.xp, *inputs), jit_compile=True)
        return self.function(lambda *inputs: compiled(*inputs))  # alone it fails on a remote device


class Submitted:
    """An array of a system whose unit of work is a Python call, submitted without waiting."""

    def __init__(self, submit: Callable[..., Any], reference: Any) -> None:
        self.submit, self.reference = submit, reference

    def call(self, function: Callable[..., Any], *arguments: Any) -> "Submitted":
        return Submitted(self.submit, self.submit(function, *references(arguments)))

    def __add__(self, other: Any) -> "Submitted":
        return self.call(operator.add, self, other)

    def __sub__(self, other: Any) -> "Submitted":
        return self.call(operator.sub, self, other)

    def __rsub__(self, other: Any) -> "Submitted":
        return self.call(operator.sub, other, self)

    def __mul__(self, other: Any) -> "Submitted":
        return self.call(operator.mul, self, other)

    def __truediv__(self, other: Any) -> "Submitted":
        return self.call(operator.truediv, self, other)

    def __matmul__(self, other: Any) -> "Submitted":
        return self.call(operator.matmul, self, other)

    def __getitem__(self, index: Any) -> "Submitted":
        return self.call(operator.getitem, self, index)


def references(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(references, x))
    return x.reference if isinstance(x, Submitted) else x


def submitting(function: Callable[..., Any], *first: Any) -> Callable[..., Submitted]:
    return lambda *inputs: inputs[-1].call(function, *first, *inputs)


def on_numpy(function: Callable[..., Any], *inputs: Any) -> Any:
    return function(np, *inputs)


class Dask(System):
    """Futures, on a worker that shares a process with its scheduler."""

    title = "Dask"
    packages = ("distributed",)
    workloads = SMALL + TRANSFERS  # its large ops are NumPy's
    is_restless = True
    xp = SimpleNamespace(tanh=submitting(np.tanh), matrix_transpose=submitting(np.transpose))
    environment: Mapping[str, str] = {
        **HUGE_PAGES,
        "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "None",  # a pause is no death
        "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    }

    @staticmethod
    def serve() -> None:
        from distributed import Scheduler, Worker

        async def run() -> None:
            local = {"host": HOST, "dashboard": False, "dashboard_address": f"{HOST}:0"}
            async with (
                Scheduler(port=0, **local) as scheduler,
                Worker(scheduler.address, nthreads=1, memory_limit=0, **local),
            ):
                print(scheduler.address, flush=True)
                await scheduler.finished()

        asyncio.run(run())

    def __init__(self, address: str, *, is_far: bool = False) -> None:
        from distributed import Client

        # A direct connection to the worker would go round the slow link.
        self.client = Client(f"tcp://{address}", direct_to_workers=not is_far)
        self.submit = functools.partial(self.client.submit, pure=False)

    def put(self, array: np.ndarray) -> Submitted:
        return Submitted(self.submit, self.client.scatter([array], hash=False)[0])

    def get(self, x: Submitted) -> np.ndarray:
        return np.asarray(x.reference.result())

    def hold(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return submitting(on_numpy, function)


def owned(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(owned, x))
    return x.local_value() if hasattr(x, "local_value") else x


def on_owner(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*owned(arguments))


@functools.cache
def bound_to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    xp = SimpleNamespace(tanh=torch.tanh, sqrt=torch.sqrt, sum=torch.sum, matrix_transpose=torch.t)
    return functools.partial(function, xp)


def on_torch(function: Callable[..., Any], *inputs: Any) -> Any:
    return bound_to_torch(function)(*inputs)


@functools.cache
def compiled_by_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    return torch.compile(bound_to_torch(function))


def on_all_cores(function: Callable[..., Any], *inputs: Any) -> Any:
    import torch

    torch.set_num_threads(CORES)
    try:
        return compiled_by_torch(function)(*inputs)
    finally:
        torch.set_num_threads(1)  # small ops are faster so


def method(name: str) -> Callable[..., Submitted]:
    return submitting(operator.methodcaller(name))


class Torch(System):
    """Remote references, over TCP alone, and `torch.compile` for large arrays."""

    title = "PyTorch RPC"
    packages = ("torch",)
    no_relay = "its processes exchange addresses and connect directly, so no relay fits between"
    is_restless = True
    options: Mapping[str, list[str]] = {"_transports": ["uv"], "_channels": ["basic"]}
    xp = SimpleNamespace(
        tanh=method("tanh"), sqrt=method("sqrt"), sum=method("sum"), matrix_transpose=method("t")
    )
    environment: Mapping[str, str] = {
        **HUGE_PAGES,
        "TP_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
    }

    @classmethod
    def join(cls, name: str, rank: int) -> Any:
        from torch.distributed import rpc

        # They meet in a file, since a TCP store listens on every interface.
        meeting = f"file://{tempfile.gettempdir()}/meeting"
        options = rpc.TensorPipeRpcBackendOptions(init_method=meeting, rpc_timeout=0, **cls.options)
        rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)
        return rpc

    @classmethod
    def serve(cls) -> None:
        print("server", flush=True)
        cls.join("server", 0)
        threading.Event().wait()

    def __init__(self, address: str, *, is_far: bool = False) -> None:
        import torch

        rpc, self.from_numpy = self.join("client", 1), torch.from_numpy
        self.submit = lambda *call: rpc.remote(address, on_owner, call)

    def put(self, array: np.ndarray) -> Submitted:
        return Submitted(self.submit, self.submit(operator.getitem, [self.from_numpy(array)], 0))

    def get(self, x: Submitted) -> np.ndarray:
        return x.reference.to_here().numpy()

    def sample(self, x: Submitted) -> np.ndarray:
        return self.get(method("clone")(x[SAMPLE]))  # a view would bring all of its storage

    def hold(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return submitting(on_torch, function)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return submitting(on_all_cores, function)


class TorchOnOneMachine(Torch):
    """Its default channels, which go through memory: the peer of the embedded server."""

    title = "PyTorch RPC, shared memory"
    workloads = TRANSFERS
    options: Mapping[str, list[str]] = {}


class Rpyc(System):
    """Proxies of NumPy's arrays, without Nagle's 40 ms a call and without compression."""

    title = "RPyC"
    packages = ("rpyc",)
    environment = HUGE_PAGES
    workloads = SMALL  # its large ops are NumPy's, and its transfers are too slow to wait for

    @staticmethod
    def tune(link: Any) -> None:
        link._channel.stream.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link._channel.compress = False

    @classmethod
    def serve(cls) -> None:
        import rpyc

        class Service(rpyc.SlaveService):
            def on_connect(self, link: Any) -> None:
                cls.tune(link)
                super().on_connect(link)

        server = rpyc.OneShotServer(Service, hostname=HOST, port=0)
        server._listen()
        print(f"{HOST}:{server.port}", flush=True)
        server.start()

    def __init__(self, address: str, *, is_far: bool = False) -> None:
        import rpyc

        stream = rpyc.SocketStream.connect(HOST, int(address.rpartition(":")[2]), nodelay=True)
        self.link = rpyc.classic.connect_stream(stream)
        self.tune(self.link)
        self.far = self.link.modules.numpy
        self.xp = SimpleNamespace(tanh=self.far.tanh, matrix_transpose=self.far.transpose)
        loads = self.link.modules.pickle.loads
        self.put, self.get = lambda array: loads(pickle.dumps(array, 5)), rpyc.classic.obtain

    def hold(self, function: Callable[..., Any]) -> Callable[..., Any]:
        far_function = getattr(self.link.modules[function.__module__], function.__name__)
        return lambda *inputs: far_function(self.far, *inputs)


PEERS = {
    "tensorflow": Tensorflow,
    "torch": Torch,
    "torch-shm": TorchOnOneMachine,
    "dask": Dask,
    "rpyc": Rpyc,
}
