"""Real servers, a relay that can be cut, and comparisons with NumPy."""

import contextlib
import contextvars
import os
import signal
import socket
import struct
import subprocess
import sys
import textwrap
import threading
import time
import traceback
import urllib.parse
import warnings
from pathlib import Path

import grpc
import numpy as np
import pytest

import teletensor as tt
from teletensor_protocol import shapes
from teletensor_protocol.v1 import service_pb2, service_pb2_grpc
from teletensor_server.access.token_file import TokenFile

EXHAUSTIVE = "TELETENSOR_TEST_EXHAUSTIVE" in os.environ  # `make test-long` sets it

DTYPES = [
    np.dtype(name)
    for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
]
# CI sets this to run an old client against a new server.
COMMAND = os.environ.get("TELETENSOR_TEST_SERVER") or str(
    Path(sys.executable).with_name("teletensor")
)
BACKEND = os.environ.get("TELETENSOR_TEST_BACKEND", "numpy")  # `make test-backends` sets it
# Otherwise the oracle and the server can be different versions of NumPy, which round differently.
SAME_NUMPY = "TELETENSOR_TEST_SERVER" not in os.environ and BACKEND == "numpy"
# NumPy 2.0 rounds a complex product or sum differently by where its operands lie in memory.
REPEATABLE_COMPLEX = np.__version__ >= "2.1"


class Server:
    def __init__(self, *flags, listen="127.0.0.1:0", env=None, stderr=subprocess.DEVNULL):
        self.process = subprocess.Popen(
            [COMMAND, "serve", "--listen", listen, "--backend", BACKEND, *flags],
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            env={**os.environ, **(env or {})},
        )
        self.url = self.process.stdout.readline().strip()
        parts = urllib.parse.urlsplit(self.url)
        self.address, self.port = parts.netloc, parts.port
        self.token = urllib.parse.parse_qs(parts.query).get("token", [""])[0]
        self.metadata = [("authorization", f"Bearer {self.token}")]

    def ask(self, method, request):
        with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            stub = service_pb2_grpc.TeletensorStub(channel)
            return getattr(stub, method)(request, 60, self.metadata)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.process.stdout.close()


class Team(Server):
    """A server with a token for each user. The one called "root" is an administrator."""

    def __init__(self, folder, *flags, users=("alice", "bob", "root"), **options):
        self.file = TokenFile(folder / "tokens.json")
        self.tokens = {user: self.file.add(user, is_admin=user == "root") for user in users}
        super().__init__("--token-file", str(self.file.path), *flags, **options)
        unlimited = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(self.address, unlimited)
        self.stub = service_pb2_grpc.TeletensorStub(self.channel)

    def connect(self, user, name=None):
        return tt.connect(self.url, token=self.tokens[user], name=name, new=True)

    def metadata_of(self, user):
        return [("authorization", f"Bearer {self.tokens[user]}")]

    def call(self, user, method, request):
        return getattr(self.stub, method)(request, 60, self.metadata_of(user))

    def status_of(self, user):
        users = self.call("root", "GetStatus", service_pb2.Empty()).users
        return next(x for x in users if x.name == user)

    def __exit__(self, *exception):
        self.channel.close()
        super().__exit__(*exception)


def fails(code, text=""):
    return pytest.raises(grpc.RpcError, check=lambda e: e.code() is code and text in e.details())


class Relay:
    """Forwards loopback TCP to a port, and resets or silences its connections on request."""

    def __init__(self, port, idle_limit=None):
        self._target = port
        self._idle_limit = idle_limit  # in each direction, as a proxy has
        self._ends = []
        self._silent = set()
        self.is_down = False
        self.connections = 0
        self.silence_after_bytes = None
        self.bytes_per_second = None
        self.cut_after_bytes = None
        self.carried = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self.is_down:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self.connections += 1
                for route in ((near, far), (far, near)):
                    route[0].settimeout(self._idle_limit)
                    route[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=route, daemon=True).start()
                    self._ends.append(route[0])

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if source in self._silent:
                    continue
                self.carried += len(data)
                if self.silence_after_bytes is not None and self.carried > self.silence_after_bytes:
                    self.silence_after_bytes = None
                    self.silence()
                if self.bytes_per_second:
                    time.sleep(len(data) / self.bytes_per_second)
                if self.cut_after_bytes is not None and self.carried > self.cut_after_bytes:
                    self.cut_after_bytes = None
                    self.cut()
                sink.sendall(data)
        if source not in self._silent:
            self._reset(source, sink)
            source.close()

    def silence(self):
        """Nothing arrives on the present connections, and nothing closes them."""
        self._silent.update(self._ends)

    def cut(self):
        while self._ends:
            self._reset(self._ends.pop())

    def _reset(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


def endless_loop(x):
    """Work that only a cancellation ends. It gives x's shape and dtype."""
    return tt.while_loop(lambda x: (x == x).all(), lambda x: x + 1, (x,))[0]


@contextlib.contextmanager
def interrupted_after(seconds):
    """Expects Ctrl-C to end a wait in the block, and keeps its traceback as a notebook does."""
    main = threading.get_ident()

    def is_waiting():
        frames = traceback.walk_stack(sys._current_frames()[main])
        return any(frame.f_code.co_name == "wait_until" for frame, _ in frames)

    def interrupt():
        eventually(is_waiting)
        signal.pthread_kill(main, signal.SIGINT)

    timer = threading.Timer(seconds, interrupt)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)


def run_python(code, *arguments, env=None, timeout=60, **options):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *arguments],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        check=False,
        **options,
    )


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def axis_order(shape, strides):
    """The axes that matter to memory order, from slowest to fastest."""
    axes = [axis for axis, n in enumerate(shape) if n > 1 and 0 not in shape]
    return sorted(axes, key=lambda axis: -abs(strides[axis]))


_ULPS = contextvars.ContextVar("ulps", default=8)


@contextlib.contextmanager
def ill_conditioned(condition_number):
    """Another library's rounding errors are so many times larger in these results."""
    token = _ULPS.set(8 * (1 if BACKEND == "numpy" else condition_number))
    try:
        yield
    finally:
        _ULPS.reset(token)


def assert_equal_arrays(actual, expected, exact=True):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.nbytes < 1 << 16 and actual.tobytes() == expected.tobytes():
        return  # NumPy's assertions take longer than a round trip
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
    elif exact and SAME_NUMPY and (expected.dtype.kind == "f" or REPEATABLE_COMPLEX):
        np.testing.assert_array_equal(actual, expected)
        zeros = expected.real == 0
        np.testing.assert_array_equal(
            np.signbit(actual.real[zeros]), np.signbit(expected.real[zeros])
        )
    else:
        tolerance = floor = _ULPS.get() * np.finfo(expected.dtype).eps
        if BACKEND != "numpy":  # as docs/backends.md states it
            floor *= np.abs(expected[np.isfinite(expected)]).max(initial=1).astype(float)
            if expected.dtype.kind == "c":
                actual, expected = (np.where(np.isfinite(x), x, np.nan) for x in (actual, expected))
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor)


def assert_matches(handle, expected):
    """The handle's own account of itself, and its value, are NumPy's."""
    expected = np.asarray(expected)
    assert isinstance(handle, tt.TensorHandle)
    assert (handle.dtype, handle.shape) == (expected.dtype, expected.shape)
    assert_equal_arrays(handle.resolve(), expected)


def flatten(results):
    if isinstance(results, tuple | list):
        return [x for result in results for x in flatten(result)]
    return [results]


def public_type(error):
    """Without NumPy's private subclasses."""
    public = (np.linalg.LinAlgError,)
    return next(k for k in type(error).__mro__ if k.__module__ == "builtins" or k in public)


@contextlib.contextmanager
def on_the_server():
    """Makes a function that falls back to this process an error. NumPy's warnings are ignored."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".* does not run on the server")
        yield


def compare(compute, *, check_order=True, exact=True, note=""):
    """`compute(xp)` gives the same on both sides: results, or the type of the error."""
    with on_the_server():
        try:
            expected = flatten(compute(np))
        except (TypeError, ValueError, ArithmeticError, IndexError) as error:
            with pytest.raises(public_type(error)) as caught:
                tt.resolve(*(x for x in flatten(compute(tt)) if isinstance(x, tt.TensorHandle)))
            assert isinstance(caught.value, tt.Error), note
            return
        results = flatten(compute(tt))
    for result, array in zip(results, expected, strict=True):
        if not isinstance(array, np.ndarray | np.generic) and not isinstance(
            result, tt.TensorHandle
        ):
            assert result == array, note
            continue
        assert isinstance(result, tt.TensorHandle), note
        array, predicted = np.asarray(array), result._spec
        try:
            assert predicted.dtype is None or predicted.dtype == array.dtype, "dtype"
            assert shapes.compatible(predicted.shape, array.shape), "shape"
            assert_equal_arrays(result.resolve(), array, exact)
            assert (result.dtype, result.shape) == (array.dtype, array.shape)
            if check_order and predicted.is_known:
                order = axis_order(predicted.shape, predicted.strides)
                assert order == axis_order(array.shape, array.strides), "memory order"
        except AssertionError as error:
            raise AssertionError(f"{note}: {error}") from None


def here(offset=0):
    """The caller's file and line, as an error names them."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"
