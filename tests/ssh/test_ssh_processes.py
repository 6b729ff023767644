"""ssh among the client's signals, forks and terminal."""

import contextlib
import os
import pty
import select
import signal
import socket
import subprocess
import sys
import textwrap

import psutil
import pytest

from support import eventually
from support.ssh import PASSPHRASE, is_running

PRELUDE = """
import os, signal, sys, time, teletensor as tt
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


class Program:
    """A client in a session of its own, with a terminal."""

    def __init__(self, code, *, is_attended=True):
        self._terminal, far = pty.openpty()
        # The first terminal that a session's leader opens becomes its own.
        claim = f"import os; os.close(os.open({os.ttyname(far)!r}, os.O_RDWR))"
        self.process = subprocess.Popen(
            [sys.executable, "-c", claim + PRELUDE + textwrap.dedent(code)],
            stdin=far if is_attended else subprocess.DEVNULL,
            stdout=far,
            stderr=far if is_attended else subprocess.DEVNULL,
            start_new_session=True,
        )
        self._far = far
        self.seen = self._unread = ""

    def expect(self, text):
        while text not in self._unread:
            assert select.select([self._terminal], [], [], 60)[0], self.seen
            news = os.read(self._terminal, 4096).decode()
            self.seen, self._unread = self.seen + news, self._unread + news
            assert "Traceback" not in self.seen, self.seen
        self._unread = self._unread.partition(text)[2]

    def type(self, text):
        os.write(self._terminal, text.encode())

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._terminal)
        os.close(self._far)


UNTIL_INTERRUPTED = """
    try:
        print("waiting")
        for _ in range(1000):  # a signal that comes just before a sleep does not end it
            time.sleep(0.1)
    except KeyboardInterrupt:
        print("sum", int(x.sum()))
"""


@pytest.mark.large
def test_ssh_asks_in_a_terminal_and_then_is_out_of_ctrl_cs_way(box, tmp_path):
    box.configure(f"UserKnownHostsFile {tmp_path}/known_hosts", key="locked_key")
    code = f"""
    ctx = tt.connect("ssh://box")
    x = tt.arange(4)
    {UNTIL_INTERRUPTED}
    input("again?")
    print("same", tt.connect("ssh://box") is ctx, int(x.max()))
    """
    with Program(code) as program:
        program.expect("continue connecting")
        program.type("yes\n")
        program.expect("passphrase")
        program.type(f"{PASSPHRASE}\n")
        program.expect("waiting")
        before = box.clients()
        program.type("\x03")
        program.expect("sum 6")
        assert box.clients() == before
        box.cut()
        program.type("\n")
        program.expect("passphrase")
        program.type(f"{PASSPHRASE}\n")
        program.expect("same True 3")
        assert program.process.wait(60) == 0 and PASSPHRASE not in program.seen
    assert not box.clients()


INTERRUPTED_CONNECT = """
    try:
        tt.connect("ssh://box")
    except KeyboardInterrupt:
        print("got", input("interrupted"))
"""


def test_ctrl_c_at_a_prompt_gives_the_terminal_back(box):
    box.configure(key="locked_key")
    with Program(INTERRUPTED_CONNECT) as program:
        program.expect("passphrase")
        program.type("\x03")
        program.expect("interrupted")
        assert not program.children()
        program.type("echoed\n")
        program.expect("got echoed")
        assert program.seen.count("echoed") == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_login_that_hangs_ends_with_its_client(box, how):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        box.configure("Host box", "ProxyJump gate", "Host gate", f"Port {mute.getsockname()[1]}")
        with Program(INTERRUPTED_CONNECT) as program, mute.accept()[0]:
            children = program.children()
            assert len(box.clients()) == 2
            os.killpg(program.process.pid, how)
            if how == signal.SIGINT:
                program.expect("interrupted")
            assert eventually(lambda: not any(map(is_running, children)))


def test_nothing_is_asked_where_nobody_looks(box):
    box.configure("Host box", "ProxyJump gate", key="locked_key")
    code = """
    try:
        tt.connect("ssh://box")
    except PermissionError as error:
        print(error)
    """
    with Program(code, is_attended=False) as program:
        program.expect("must work without a prompt")
        assert "passphrase" not in program.seen
    assert eventually(lambda: not box.clients())


def test_forks_neither_disturb_the_tunnel_nor_keep_it_after_a_kill(box):
    code = f"""
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    folder = os.path.dirname(tt.connect("ssh://box")._attachment.link.address.host)
    x = tt.arange(4)
    print("connected in", folder, end=".")
    input()
    if os.fork() == 0:
        import atexit
        atexit._run_exitfuncs()
        os._exit(0)
    os.wait()
    if os.fork() == 0:
        for number in (signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        print("forked")
        time.sleep(100)
        os._exit(0)
    input()
    {UNTIL_INTERRUPTED}
    time.sleep(100)
    """
    with Program(code) as program, contextlib.ExitStack() as cleanup:
        program.expect("connected in ")
        program.expect(".")
        folder = program.seen.partition("connected in ")[2].removesuffix(".")
        [ssh], others = box.clients(), program.children()
        program.type("\n")
        program.expect("forked")
        [fork] = {*program.children()} - {*others}
        cleanup.callback(fork.kill)
        program.type("\n")
        program.expect("waiting")
        os.killpg(program.process.pid, signal.SIGINT)  # as Jupyter's stop button does
        program.expect("sum 6")
        assert box.clients() == [ssh] and os.path.isdir(folder)
        ssh.suspend()  # so that it cannot end by itself
        program.process.kill()
        assert eventually(lambda: not any(map(is_running, others)))
        assert is_running(fork) and not os.path.exists(folder)
