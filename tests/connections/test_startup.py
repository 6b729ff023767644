"""What keeps the first result quick, pinned by what is loaded and not by the clock."""

import ast
import importlib.metadata
from pathlib import Path

import pytest

import teletensor as tt
from support import run_python
from teletensor_server import __version__

SLOW_ON_BOTH_SIDES = [
    *("cryptography", "fsspec", "prometheus_client", "psutil", "importlib.metadata", "http"),
    *("numpy.ma", "numpy.polynomial", "numpy.random", "numpy.testing"),
    *("teletensor_connect.ssh", "teletensor_server.process.personal"),
]
SLOW_IN_THE_CLIENT = [
    *("html", "tqdm", "teletensor._notebook.cards", "teletensor.nn", "teletensor.random"),
    *("teletensor._files", "teletensor._files.arrays", "teletensor._tracing.tracing"),
    *("teletensor._gradients", "teletensor._devices.parallel", "teletensor._tensorflow.imported"),
]
SLOW_IN_THE_SERVER = [
    *("dask", "jax", "torch", "grpc_reflection.v1alpha", "teletensor_server.storage.checkpoints"),
    *("teletensor_server.commands.status", "teletensor_server.storage.formats"),
    *("llvmlite", "teletensor_server.backends.on_numpy.compiler.jit"),
    "teletensor_server.backends.on_numpy.threaded",
]
STUB = ast.parse(Path(tt.__file__).with_suffix(".pyi").read_text())
STUB_IMPORTS = [line for line in STUB.body if isinstance(line, ast.ImportFrom)]
ONE_NAME_PER_MODULE = [line.names[-1].name for line in STUB_IMPORTS]


def output_of(code, **options):
    result = run_python(code, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_only_the_first_op_starts_a_server_and_it_does_so_before_loading_grpc():
    code = """
        import sys

        def watch(event, arguments):
            if event == "subprocess.Popen":
                print("started with", {"grpc", "google.protobuf"} & set(sys.modules) or "neither")

        sys.addaudithook(watch)
        import teletensor as tt
        print("imported")
        print(float((tt.asarray([1.0]) + 1).sum()))
    """
    assert output_of(code) == "imported\nstarted with neither\n2.0\n"


def test_a_first_result_loads_nothing_slow_on_either_side():
    code = """
        import os, sys, teletensor as tt
        os.environ["PYTHONPROFILEIMPORTTIME"] = "1"  # the server lists its imports
        assert float((tt.asarray([1.0]) + 1).sum()) == 2
        print(tt.connect().backend, *sys.modules)
    """
    result = run_python(code)
    assert result.returncode == 0, result.stderr
    backend, *client = result.stdout.split()
    assert not {*client} & {*SLOW_ON_BOTH_SIDES, *SLOW_IN_THE_CLIENT}
    if backend != "numpy":
        pytest.skip("the server has found a GPU, and loaded a library for it")
    server = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "teletensor_server.backends.on_numpy.kernels" in server
    assert not server & {*SLOW_ON_BOTH_SIDES, *SLOW_IN_THE_SERVER}


def test_names_are_listed_before_they_load():
    assert output_of("import teletensor as tt; print({*tt.__all__} - {*dir(tt)})") == "set()\n"


def test_type_checkers_see_every_name():
    """In a stub only `name as name` is public."""
    assert {x.asname for line in STUB_IMPORTS for x in line.names} | {"Error"} == {*tt.__all__}


def test_any_late_module_can_be_the_first():
    by_module = {line.module or x.name: x.name for line in STUB_IMPORTS for x in line.names}
    code = f"""
        import os, sys, grpc, google.protobuf.descriptor_pb2, teletensor as tt
        for module, name in {by_module}.items():
            if "teletensor." + module in sys.modules:
                continue
            if os.fork() == 0:
                getattr(tt, name)
                os._exit(0)
            assert os.wait()[1] == 0
    """
    output_of(code, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"})


def test_threads_can_all_be_the_first(server):
    code = f"""
        import sys, threading, teletensor as tt
        from concurrent.futures import ThreadPoolExecutor

        uses = [lambda name=name: getattr(tt, name) for name in {ONE_NAME_PER_MODULE}]
        uses += [lambda: tt.connect({server.url!r}, new=True).files, lambda: tt.Error.code]
        start = threading.Barrier(len(uses))
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(len(uses)) as pool:
            assert all(pool.map(lambda use: (start.wait(), use())[1], uses))
    """
    output_of(code)


@pytest.mark.parametrize(
    "later", ["atexit.register(work)", "threading.Timer(0.2, work).start()"], ids=["exit", "thread"]
)
def test_the_first_connection_can_come_after_the_main_thread_has_ended(server, later):
    work = "work = lambda: print(float(tt.ones(2).sum()))"
    code = f"import atexit, threading, teletensor as tt; {work}; {later}"
    result = run_python(code, env={"TELETENSOR_ADDRESS": server.url})
    # Python 3.12 starts no threads by then.
    assert result.stdout == "2.0\n" or "can't create new thread" in result.stderr, result.stderr


@pytest.mark.parametrize("module", ["asyncio.events", "grpc.aio._utils"])
@pytest.mark.large
def test_an_interrupt_while_the_client_loads_leaves_no_server_and_breaks_nothing(module):
    code = f"""
        import os, signal, sys, threading, teletensor as tt

        def interrupt(event, arguments):
            if event == "import" and arguments[0] == {module!r} and not is_caught.is_set():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                is_caught.wait(20)

        is_caught = threading.Event()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(interrupt)
        try:
            tt.connect()
        except KeyboardInterrupt:
            is_caught.set()
            try:
                os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                print(float(tt.ones(2).sum()))
    """
    assert output_of(code) == "2.0\n"


def test_a_trace_notices_draws_from_a_random_module_that_it_imports_itself(server):
    code = f"""
        import teletensor as tt
        tt.connect({server.url!r})

        @tt.function
        def noisy(x):
            import random
            return x + random.random()

        noisy(tt.ones(1))
    """
    assert "draws local random numbers" in run_python(code).stderr


def test_the_servers_version_is_the_distributions():
    assert __version__ == importlib.metadata.version("teletensor")
