"""Contexts among threads, the garbage collector, forks and exits."""

import gc
import os
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches, eventually, run_python


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False)
    return state.stdout.strip()[:1] in (b"", b"Z")


def test_the_same_arguments_give_the_same_context_while_it_is_usable(server):
    first = tt.connect(server.url)
    x = tt.ones(1)
    with tt.connect(server.url, new=True) as second:
        assert second is not first
        with pytest.raises(ValueError, match="different contexts"):
            x + tt.ones(1)
        with pytest.raises(ValueError, match="different contexts"):
            second.execute("abs", x)
        with pytest.raises(ValueError, match="different contexts"):
            tt.ones(1)[:] = x
    assert tt.connect(server.address, token=server.token) is first
    assert_matches(x + tt.ones(1), [2.0])
    first.close()
    for use in (
        lambda: x + 1,
        x.resolve,
        first.sync,
        lambda: x.fill(0),
        lambda: x[:1],
        lambda: x.T,
    ):
        with pytest.raises(RuntimeError, match="closed"):
            use()
    with tt.connect(server.url) as third:
        assert third is not first


def test_a_context_that_nothing_refers_to_frees_its_arrays():
    with Server("--memory-limit", "1MB", "--spill-limit", "0") as small:
        forgotten = weakref.ref(tt.connect(small.url, new=True))
        x = tt.zeros(100_000)
        x.status()
        with tt.connect(small.url, new=True):
            gc.collect()
            assert forgotten() is not None  # its handle keeps it
            assert not tt.zeros(100_000).status().ok
            del x
            gc.collect()
            assert eventually(lambda: tt.zeros(100_000).status().ok)


def test_threads_share_a_context_while_the_collector_fires_everywhere(live):
    shared = tt.zeros(4, tt.int64)
    double = tt.function(lambda x: x * 2)

    def work(n):
        for i in range(150):
            cycle = [tt.full(3, i) + n]
            cycle.append(cycle)
            shared.__iadd__(1)
            if i % 10 == 0:
                assert_matches(double(cycle[0]), np.full(3, 2 * (i + n)))

    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(1, 5, 10_000)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
    assert_matches(shared, np.full(4, 1200))
    assert live() == (1, 32)


def test_a_producer_that_outruns_the_server_waits():
    with Server() as frozen, tt.connect(frozen.url), ThreadPoolExecutor(1) as pool:
        issued = [0]

        def produce():
            x = tt.zeros(())
            for issued[0] in range(1, 100_001):
                x = x + 1
            return float(x)

        def has_stalled(seen=[]):  # noqa: B006
            seen.append(issued[0])
            return seen[-20:] == [issued[0]] * 20

        os.kill(frozen.process.pid, signal.SIGSTOP)
        result = pool.submit(produce)
        try:
            assert eventually(has_stalled)
            assert 30_000 < issued[0] < 60_000
        finally:
            os.kill(frozen.process.pid, signal.SIGCONT)
        assert result.result() == 100_000


@pytest.mark.parametrize(
    "work", ["(x[: n % 3] * 0.5).resolve() if n % 2 else x * 0.25", "tt.asarray(big).resolve()"]
)
@pytest.mark.large
def test_interrupts_at_random_moments_leave_the_context_sound(server, work):
    result = run_python(
        f"""
        import gc, signal, sys, time, numpy as np, teletensor as tt
        ctx = tt.connect(sys.argv[1])
        x, big = tt.zeros(2), np.ones(200_000)
        x.resolve()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        # Python swallows an interrupt that lands in another library's finalizer.
        sys.unraisablehook = lambda *_: signal.setitimer(signal.ITIMER_REAL, 1e-4)
        for n in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + n * 3e-5)
                while True:
                    x += 1.0
                    {work}
            except BaseException:
                pass
            before = x.recover().resolve()  # the last update may have been cancelled
            assert ((x * 2.0).resolve() == before * 2).all()
            assert before[0] == before[1] == int(before[0])
        while gc.collect() or ctx.stats().live_tensors > 1:
            time.sleep(0.05)
        print("sound")
        """,
        server.url,
    )
    assert result.stdout == "sound\n", result.stderr


def test_closing_the_default_context_restores_the_one_before(ctx, server):
    x = tt.ones(1)
    tt.connect(server.url, new=True).close()
    assert_matches(x + tt.ones(1), [2.0])


def test_exit_handlers_can_read():
    code = "import atexit, time, teletensor as tt\n"
    code += "atexit.register(lambda: (time.sleep(0.3), print(x.resolve()))); x = tt.ones(2)"
    assert run_python(code).stdout == "[1. 1.]\n"


EMBEDDED = """
import teletensor as tt, time
assert tt.ones(2).sum().resolve() == 2
link = tt.connect()._attachment.link
print(link._server._process.pid, link.address.host, flush=True)
"""


def test_the_embedded_server_ignores_proxies_and_ends_with_its_parent(tmp_path):
    temporary = tmp_path / ("long" * 30)
    temporary.mkdir()
    proxies = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], "http://127.0.0.1:9")
    result = run_python(EMBEDDED, env={**proxies, "no_proxy": "", "TMPDIR": str(temporary)})
    assert result.stderr == ""
    pid, socket_path = result.stdout.split()
    assert has_ended(pid)
    assert not Path(socket_path).parent.exists()


def test_the_embedded_server_ends_when_its_parent_is_killed():
    command = [sys.executable, "-c", EMBEDDED + "time.sleep(60)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        pid, socket_path = parent.stdout.readline().split()
        parent.kill()
    assert eventually(lambda: has_ended(pid))
    assert not Path(socket_path).parent.exists()


def test_a_dead_embedded_server_is_reported_and_replaced():
    with tt.connect() as ctx:
        x = tt.ones(1)
        ctx._attachment.link._server._process.kill()
        with pytest.raises(ConnectionError, match="embedded server exited"):
            x.resolve()
        with tt.connect() as replacement:
            assert replacement is not ctx
            assert_matches(tt.ones(1), [1.0])


@pytest.mark.parametrize("embedded", [True, False])
def test_a_forked_child_is_refused_and_leaves_its_parent_alone(server, embedded):
    result = run_python(
        """
        import gc, os, sys, teletensor as tt
        ctx = tt.connect(*sys.argv[1:])
        x = tt.arange(3)
        x.resolve()
        for _ in range(3):
            y = x + 1
            if os.fork() == 0:
                for use in (lambda: x + 1, x.resolve, ctx.sync, tt.connect, lambda: tt.ones(1)):
                    try:
                        use()
                    except tt.Error as error:
                        assert "forked" in str(error)
                    else:
                        sys.exit(3)
                del x, y
                gc.collect()
                ctx.close()
                sys.exit(0)
            print(os.wait()[1], y.resolve().sum(), flush=True)
        """,
        *([] if embedded else [server.url]),
    )
    assert result.stdout == "0 6\n" * 3, result.stderr


@pytest.mark.parametrize("fate", ["SIGCONT", "SIGSTOP", "SIGKILL"])
@pytest.mark.large
def test_the_interpreter_exits_whatever_became_of_the_server(fate):
    with Server() as doomed:
        result = run_python(
            f"""
            import os, signal, teletensor as tt
            tt.connect({doomed.url!r})
            x = tt.ones(3)
            x.resolve()
            os.kill({doomed.process.pid}, signal.{fate})
            for _ in range(1000):
                x = x + 1
            """,
            timeout=30,
        )
    assert (result.returncode, result.stderr) == (0, "")
