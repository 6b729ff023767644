"""Progress bars, `await`, and what a traceback shows."""

import asyncio
import contextlib
import io
import re
import signal
import subprocess
import sys
import threading
import traceback

import numpy as np
import pytest

import teletensor as tt
from support import (
    Relay,
    Server,
    assert_matches,
    endless_loop,
    eventually,
    interrupted_after,
    run_python,
)
from teletensor._notebook import bars
from teletensor._transport import outbox


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(bars, "_QUIET_SECONDS", 0.05)
    monkeypatch.setattr(outbox, "POLL_SECONDS", 0.05)


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_a_long_wait_has_a_bar_in_a_terminal_and_none_in_a_log(ctx, impatient, stream):
    for _ in range(2):
        with contextlib.redirect_stderr(stream()) as output, interrupted_after(0.5):
            endless_loop(tt.ones(1)).resolve()
        if stream is Terminal:
            assert "waiting for the server:" in output.getvalue()
            assert not output.getvalue().split("\r")[-2].strip()  # it has been wiped
        else:
            assert output.getvalue() == ""


def test_the_bar_moves_within_a_batch(ctx, impatient):
    def make():
        return endless_loop(tt.ones(1) + 1 + 1)

    def cancel():
        eventually(lambda: "| 3/" in output.getvalue())
        ctx._attachment.outbox.cancel()

    x = ctx._attachment.atomic(make)
    with contextlib.redirect_stderr(Terminal()) as output:
        threading.Thread(target=cancel).start()
        with pytest.raises(RuntimeError, match="cancelled"):
            x.resolve()
    assert "| 3/" in output.getvalue()


def test_a_stand_in_for_standard_error_does_not_break_a_wait(ctx, impatient):
    with contextlib.redirect_stderr(object()), interrupted_after(0.3):
        endless_loop(tt.ones(1)).resolve()


def test_a_bar_leaves_multiprocessing_alone():
    code = """
        import multiprocessing, sys
        from teletensor._notebook.bars import ProgressBar
        from teletensor._transport.progress import Reading

        sys.stderr.isatty = lambda: True
        with ProgressBar(began=-5) as progress:
            progress.show(Reading("uploading", 1, 2))
        multiprocessing.set_start_method("spawn")
    """
    result = run_python(code)
    assert result.returncode == 0 and "uploading" in result.stderr, result.stderr


def test_transfers_have_bars(tmp_path, impatient):
    data = np.random.default_rng(0).random(1 << 19)  # which is not compressed
    with (
        Server("--writable-root", f"out={tmp_path}") as server,
        Relay(server.port) as relay,
        tt.connect(relay.address, token=server.token, new=True) as ctx,
    ):
        x = tt.asarray(data) + 1
        relay.bytes_per_second = 10e6
        for action, transfer in [
            ("downloading", x.resolve),
            ("uploading", lambda: tt.asarray(data)),
            ("uploading", lambda: ctx.files.write_bytes("out/x", data.data)),
            ("downloading", lambda: ctx.files.read_bytes("out/x")),
        ]:
            with contextlib.redirect_stderr(Terminal()) as output:
                transfer()
            assert f"{action}:" in output.getvalue() and "/4.00M" in output.getvalue()


@pytest.mark.parametrize("size", [3, 500_000])
def test_awaiting_gives_the_value_at_the_call(ctx, failing, size):
    async def main():
        x = tt.zeros(size)
        reads = []
        for _ in range(10):
            reads.append(x[1:].resolve_async())
            x += 1
        with pytest.raises(ValueError, match="negative"):
            await failing().resolve_async()
        return await asyncio.gather(*reads)

    with tt.profile() as cost:
        assert [a.mean() for a in asyncio.run(main())] == list(range(10))
    assert any("reads.append" in wait.source for wait in cost.waits)


@pytest.mark.large
def test_the_loop_goes_on_and_a_timeout_loses_no_work(server):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(waited.resolve_async(), 0.05)
        assert eventually(lambda: "teletensor-await" not in str(threading.enumerate()))
        read = asyncio.ensure_future(waited.resolve_async())
        await asyncio.sleep(0.05)
        assert not read.done()
        relay.is_down = False
        return await read

    handler = signal.getsignal(signal.SIGINT)
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token, new=True):
        relay.is_down = True
        relay.cut()
        waited = tt.arange(3) + 1
        assert asyncio.run(main()).tolist() == [1, 2, 3]
    assert signal.getsignal(signal.SIGINT) is handler


def test_ctrl_c_during_an_await_cancels_the_work(ctx):
    async def main():
        asyncio.get_running_loop().call_later(0.05, signal.raise_signal, signal.SIGINT)
        await x.resolve_async()

    x = endless_loop(tt.ones(1))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            asyncio.run(main())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert_matches(tt.arange(2), np.arange(2))
    assert "cancelled" in x.status().message


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + x[1:],
        lambda x: x[7],
        lambda x: np.stack([x, x[1:]]),
        lambda x: np.add(x, [1, 2]),
    ],
)
def test_a_mistakes_traceback_is_of_the_users_code(ctx, mistake):
    with pytest.raises(tt.Error) as caught:
        mistake(tt.ones(3))
    files = [frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)]
    most = 4 if sys.version_info < (3, 11) else 3  # a bare `raise` puts its own frame back
    assert files[:2] == [__file__] * 2 and len(files) <= most


def test_a_script_keeps_its_excepthook_and_a_late_failure_quotes_its_lines(server, tmp_path):
    lines = [
        f"import sys, teletensor as tt; hook = sys.excepthook; tt.connect({server.url!r})",
        "assert sys.excepthook is hook",
        "@tt.function",
        "def power(x):",
        "    return x ** tt.asarray([-1])",
        "later = power(tt.asarray([2])) + 1",
        "later.resolve()",
    ]
    (tmp_path / "script.py").write_text("\n".join(lines))
    command = [sys.executable, tmp_path / "script.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    frames, _, error = result.stderr.partition("InvalidValueError: ")
    assert result.returncode == 1 and lines[6] in frames and frames.count("File ") <= 2
    message, *notes = error.splitlines()
    assert re.search(r"pow: .*issued at \S+script.py:5, in a call at \S+script.py:6", message)
    if sys.version_info >= (3, 11):
        assert notes == [f"  script.py:5: {lines[4].strip()}", f"  script.py:6: {lines[5]}"]
