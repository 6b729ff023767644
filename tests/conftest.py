import collections
import gc
import os
import signal
import sys

import pytest

import teletensor as tt
from support import Server
from teletensor import _modes
from teletensor._core import dispatch
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server.backends.resident import LIBRARY_ERROR

for variable in list(os.environ):
    if variable.startswith("TELETENSOR_") and not variable.startswith("TELETENSOR_TEST_"):
        del os.environ[variable]
# The tests start many processes, on few cores.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["SCIPY_ARRAY_API"] = "1"  # read when SciPy is imported


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports large libraries and leaves little garbage, so looking for it is waste."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """Keeps servers away from the tokens, certificate and state of whoever runs the tests."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("settings"))


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Each `gc.collect()` would walk through every library that an earlier file has imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _own_mode(request):
    """Collecting one folder's tests imports `teletensor.numpy`, which changes every handle."""
    _modes.is_numpy = request.path.parent.name == "drop_in"


@pytest.fixture(scope="session")
def server():
    with Server("--memory-limit", "12GiB") as running:
        yield running
        # NumPy would have hidden a kernel's mistakes.
        assert LIBRARY_ERROR not in running.ask("GetStatus", Empty()).numpy_fallbacks


@pytest.fixture(scope="session")
def three_devices(tmp_path_factory):
    root = f"data={tmp_path_factory.mktemp('data')}"
    with Server("--cpu-devices", "3", "--writable-root", root) as running:
        yield running


@pytest.fixture
def ctx(server):
    """A context of the test's own, which is also the default."""
    with tt.connect(server.url, new=True) as context:
        yield context


@pytest.fixture(scope="module")
def shared_ctx(server):
    """The default of a file's tests, for those that run in less time than connecting takes.

    A test that also asks for `ctx` has that one as its default instead.
    """
    with tt.connect(server.url, new=True) as context:
        yield context


@pytest.fixture
def live(ctx):
    """The server's count of tensors and bytes, once this process has collected its garbage."""

    def count():
        gc.collect()
        stats = ctx.stats()
        return stats.live_tensors, stats.live_bytes

    return count


@pytest.fixture
def failing(ctx):
    """Makes an integer array whose kernel fails on the server."""
    return lambda n=3: tt.asarray([2] * n) ** tt.asarray([-1] * n)


@pytest.fixture(params=["eager", "traced"])
def wrap(request):
    """Runs the test with a function as it is, and again traced."""
    return tt.function if request.param == "traced" else lambda f: f


@pytest.fixture
def issued(monkeypatch):
    """How often each op has been dispatched."""
    counts, original = collections.Counter(), dispatch.dispatch
    monkeypatch.setattr(
        dispatch,
        "dispatch",
        lambda t, op, *rest: counts.update([op.name]) or original(t, op, *rest),
    )
    return counts
