"""One run of ssh: logs in, reads the other end's report, and says why if there is none."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
import time

from teletensor_connect.formatting import printable
from teletensor_connect.ssh import dialogue, terminal
from teletensor_connect.ssh.destination import Destination
from teletensor_connect.ssh.dialogue import Action, Report
from teletensor_connect.ssh.job import BackgroundProcess
from teletensor_connect.ssh.terminal import Terminal
from teletensor_protocol.errors import AuthenticationError, Error, UnavailableError

LOGIN_SECONDS = 30
_ANSWERING_SECONDS = 300  # for a person at a prompt
_STARTING_SECONDS = 240  # longer than the other end waits for its server
_QUIET_SECONDS = 2  # a log-in that takes longer may be saying what it waits for
_POLL_SECONDS = 0.05
_MAX_COMPLAINT = 1500
_MAX_LINE_BYTES = 1 << 16

# All else is as the user has configured it.
_OPTIONS = [
    "RequestTTY=no",  # a terminal would change the bytes
    "RemoteCommand=none",
    "ClearAllForwardings=yes",  # another session may have their ports
    "ForwardX11=no",
    "ControlMaster=no",  # uses a master that is there, but leaves none behind
    "LogLevel=INFO",  # the complaints, and no more
]
_DENIED = re.compile(r"Permission denied \(|Too many authentication failures")
_INSTALLING = "`python3 -m pip install /path/to/teletensor`, with the path of its checkout or wheel"
_LINKING = (
    "If it is in a virtual or conda environment, activate that there and run `mkdir -p "
    '~/.local/bin && ln -sf "$(command -v teletensor)" ~/.local/bin/`'
)


class Login:
    """Its owner calls `ask` once and then `close`. Any thread can `cut` it."""

    def __init__(self, destination: Destination, socket_path: str = "") -> None:
        self._destination, self._socket_path = destination, socket_path
        self._process = BackgroundProcess()
        self.stream, self._sshs_end = socket.socketpair()
        self.unread = b""  # what came after the last report
        # Not a pipe, which someone would have to keep empty.
        self._stderr = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._bytes_shown = 0
        self._is_background = False

    def ask(
        self,
        action: Action,
        *,
        is_background: bool = False,
        may_share: bool = True,
        seconds: float = LOGIN_SECONDS,
    ) -> Report:
        """The report of `teletensor tunnel`. `may_share` allows a ControlMaster's connection.

        In the background, `seconds` bounds each step. Otherwise only a log-in that cannot prompt.
        """
        self._is_background = is_background
        with contextlib.nullcontext() if is_background else terminal.if_attended() as tty:
            has_askpass = os.environ.get("SSH_ASKPASS_REQUIRE") in ("prefer", "force")
            can_prompt = tty is not None or has_askpass
            options = [] if can_prompt else ["BatchMode=yes"]
            self._start(action, options if may_share else [*options, "ControlPath=none"])
            report = self._next_report(
                _ANSWERING_SECONDS if can_prompt and not is_background else seconds, tty
            )
        if report is None:
            raise self._refusal(can_prompt)
        if report.kind == dialogue.LOGGED_IN:
            report = self._next_report(seconds if is_background else _STARTING_SECONDS, None)
        self.stream.settimeout(None)
        return self._checked(report)

    def _start(self, action: Action, options: list[str]) -> None:
        ssh = shutil.which("ssh")
        if ssh is None:
            raise UnavailableError(
                f"{self._destination} needs the `ssh` command, which is not on PATH: install "
                "OpenSSH's client"
            )
        flags = [word for option in (*_OPTIONS, *options) for word in ("-o", option)]
        arguments = [ssh, *flags, *self._destination.arguments, dialogue.command(action)]
        self.stream.settimeout(_POLL_SECONDS)
        try:
            with self._sshs_end as end:
                self._process.start(
                    arguments, end.fileno(), self._stderr.fileno(), self._socket_path
                )
        except OSError as error:
            raise UnavailableError(f"cannot run {ssh}: {error.strerror}") from None

    def _next_report(self, seconds: float, tty: Terminal | None) -> Report | None:
        """None if ssh ends first."""
        began = time.monotonic()
        while (waited := time.monotonic() - began) < seconds:
            *lines, rest = self.unread.split(b"\n")
            for count, line in enumerate(lines, 1):
                if report := dialogue.read(line):
                    self.unread = self.unread.split(b"\n", count)[-1]
                    return report
            self.unread = rest[-_MAX_LINE_BYTES:]
            try:
                arrived = self.stream.recv(_MAX_LINE_BYTES)
            except TimeoutError:
                self._attend(tty, is_slow=waited > _QUIET_SECONDS)
                continue
            except ConnectionError:
                return None
            if not arrived:
                return None
            self.unread += arrived
        raise UnavailableError(
            self._with_complaint(f"{self._destination} did not answer within {seconds:g} s")
        )

    def _attend(self, tty: Terminal | None, *, is_slow: bool) -> None:
        wants_terminal = self._process.has_just_stopped()
        if self._process.was_interrupted:  # ssh itself misses a Ctrl-C that comes with its prompt
            raise KeyboardInterrupt
        if tty is None:
            if wants_terminal:  # a jump host's ssh, which BatchMode does not reach
                problem = f"ssh has a question about {self._destination}"
                raise AuthenticationError(f"{problem}. {self._without_prompts()}")
            return
        if wants_terminal or is_slow or self._bytes_shown:
            news = os.pread(self._stderr.fileno(), _MAX_LINE_BYTES, self._bytes_shown)
            self._bytes_shown += len(news)
            tty.show(news)
        if wants_terminal:
            tty.lend(self._process.group)
            self._process.resume()

    def _refusal(self, could_prompt: bool) -> BaseException:
        self._process.kill()
        if self._process.was_interrupted:
            return KeyboardInterrupt()
        problem = self._with_complaint(f"ssh could not log in to {self._destination}")
        is_denied = _DENIED.search(problem) or "Host key verification failed" in problem
        if is_denied and not could_prompt:
            problem = f"{problem.rstrip('.')}. {self._without_prompts()}"
        kind: type[Error] = AuthenticationError if _DENIED.search(problem) else UnavailableError
        return kind(problem)

    def _without_prompts(self) -> str:
        if self._is_background:
            return "To let it ask, call tt.connect() again in a terminal"
        return (
            f"It cannot ask for anything here, so `ssh {self._destination}` must work without a "
            "prompt: with a known host, and a key, an agent or a ControlMaster"
        )

    def _checked(self, report: Report | None) -> Report:
        where = self._destination
        match report:
            case None:
                problem = self._with_complaint(f"{where} hung up before teletensor answered")
            case (dialogue.NOT_INSTALLED, _):
                problem = (
                    f"teletensor is not installed at {where}, or is not on the PATH that ssh gets. "
                    f"There, run {_INSTALLING}. {_LINKING}"
                )
                said = self._complaint(leaving_out="No module named teletensor_server")
                problem += f". The search printed: {said}" if said else ""
            case (dialogue.FAILED, fields):
                problem = f"at {where}, {printable(fields['problem'])}"
            case _:
                return report
        raise UnavailableError(problem)

    def _with_complaint(self, problem: str) -> str:
        return f"{problem}: {said}" if (said := self._complaint()) else problem

    def _complaint(self, leaving_out: str = "Warning: Permanently added") -> str:
        """The end of what ssh, and the other end through it, wrote to standard error."""
        descriptor = self._stderr.fileno()
        start = max(os.fstat(descriptor).st_size - _MAX_COMPLAINT, 0)
        text = os.pread(descriptor, _MAX_COMPLAINT, start).decode(errors="replace")
        lines = (line.strip("@ ") for line in text.splitlines() if leaving_out not in line)
        return printable(" ".join(filter(None, lines)))

    def cut(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):  # a ControlMaster has a copy of the other end
            self.stream.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        self.let_go()

    def let_go(self) -> None:
        """In a forked child this only drops its copies."""
        self._process.let_go()
        for each in (self.stream, self._sshs_end, self._stderr):
            each.close()
