"""Starts entrants, gives them turns, and stops those that hang."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from race.entrant import SYSTEMS
from race.figures import Figures

BENCHMARKS = Path(__file__).parent.parent
SLOW_TURN_SECONDS = 1.5


class EntrantError(Exception):
    pass


@dataclass
class Rules:
    rounds: int
    scale: float  # of large arrays, and of the length of a turn
    time_limit: float  # of one request
    server_flags: list[str]


class Process:
    """This end of an entrant. It leads a process group, which has its server and link too."""

    def __init__(self, system: str, delay: int, rules: Rules) -> None:
        self.system, self.delay, self.rules = system, delay, rules
        self.title = SYSTEMS[system].title + (f" at {delay} ms" if delay else "")
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        paths = os.pathsep.join(filter(None, [str(BENCHMARKS), os.environ.get("PYTHONPATH")]))
        own = {"PYTHONPATH": paths, "TMPDIR": self.folder.name}
        with self.log.open("w") as log:
            self.child = subprocess.Popen(
                [sys.executable, "-m", "race.entrant", system],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env={**os.environ, **SYSTEMS[system].environment, **own},
            )
        self.send("start", system, delay, rules.server_flags)

    @property
    def is_running(self) -> bool:
        return self.child.returncode is None

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, number)

    def send(self, *request: Any) -> None:
        self.signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # the lack of an answer will tell
            self.child.stdin.write(json.dumps(request).encode() + b"\n")

    def receive(self, seconds: float) -> Any:
        if not select.select([self.child.stdout], [], [], seconds)[0]:
            self.stop()
            raise EntrantError(f"stopped after {seconds:g} s with no answer")
        if not (line := self.child.stdout.readline()):
            last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            self.stop()
            raise EntrantError(f"exited with status {self.child.returncode}: {last_words}")
        if SYSTEMS[self.system].is_restless:
            self.signal(signal.SIGSTOP)
        answer = json.loads(line)
        if "error" in answer:
            raise EntrantError(answer["error"])
        return answer["value"]

    def ask(self, *request: Any) -> Any:
        self.send(*request)
        return self.receive(self.rules.time_limit)

    def stop(self) -> None:
        if self.is_running:
            self.signal(signal.SIGKILL)
            with self.child:
                self.child.kill()  # it may have no group yet
            self.folder.cleanup()


class Contest:
    def __init__(self, rules: Rules, figures: Figures) -> None:
        self.rules, self.figures = rules, figures
        self.failed: set[str] = set()  # systems

    def note_failure(self, process: Process, doing: str, error: EntrantError) -> None:
        note = f"{process.title} failed {doing}: {' '.join(str(error).split())[:300]}"
        print(note, file=sys.stderr, flush=True)
        self.figures.notes.append(note)
        self.failed.add(process.system)

    @contextlib.contextmanager
    def entrants(self, wanted: list[tuple[str, int]]) -> Iterator[list[Process]]:
        """Processes for these systems and delays."""
        with contextlib.ExitStack() as stack:
            processes = []
            for system, delay in wanted:
                processes.append(Process(system, delay, self.rules))
                stack.callback(processes[-1].stop)
            for process in processes:
                try:
                    process.receive(2 * self.rules.time_limit)  # they are all loading at once
                except EntrantError as error:
                    self.note_failure(process, "to start", error)
                    process.stop()
            yield processes

    def race(self, lanes: list[tuple[Process, str]], size: int = 0) -> None:
        """Gives each process a turn at its workload in every round, in alternating order.

        One whose turns are all slow sits out the second half of the rounds.
        With a size, which multiplies the workload's own, memory is measured too.
        """
        readings: dict[tuple[Process, str], list[dict[str, Any]]] = {lane: [] for lane in lanes}

        def ask(lane: tuple[Process, str], *request: Any) -> Any:
            if lane in readings and lane[0].is_running:
                try:
                    return lane[0].ask(*request)
                except EntrantError as error:
                    self.note_failure(lane[0], f"in {lane[1]}", error)
            readings.pop(lane, None)  # with its earlier rounds
            return None

        for lane in lanes:
            if size:
                ask(lane, "watch_memory", lane[1])
            ask(lane, "prepare", lane[1], self.rules.scale * (size or 1), self.rules.scale)
        for turn in range(self.rules.rounds):
            for lane in lanes[:: -1 if turn % 2 else 1]:
                turns = [reading["turn_seconds"] for reading in readings.get(lane, ())]
                if 2 * turn >= self.rules.rounds and min(turns, default=0) > SLOW_TURN_SECONDS:
                    continue
                if reading := ask(lane, "run", lane[1]):
                    readings[lane].append(reading)
        for (process, workload), rounds in readings.items():
            key = {"workload": workload, "system": process.system, "delay": process.delay}
            self.figures.readings += [{**key, "size": size, **reading} for reading in rounds]
        for process, _ in lanes:
            if process.is_running:
                try:
                    process.ask("clear")
                except EntrantError as error:
                    self.note_failure(process, "to recover, and was stopped", error)
                    process.stop()
