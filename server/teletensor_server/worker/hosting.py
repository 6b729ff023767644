"""What one user's RPCs share, and how it starts and stops."""

import argparse
import asyncio
import logging
import math
import sys
import time
import warnings
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from teletensor_protocol.errors import StateError
from teletensor_server.backends import choosing
from teletensor_server.contexts.publications import OtherUsers, Publications
from teletensor_server.contexts.registry import Registry
from teletensor_server.contexts.spilling import Spiller, Urgency
from teletensor_server.packs.registry import INSTALLED
from teletensor_server.runtime.limits import Limits
from teletensor_server.runtime.memory import Budget
from teletensor_server.runtime.users import User
from teletensor_server.storage import spill
from teletensor_server.storage.files.roots import Roots
from teletensor_server.worker import garbage

if TYPE_CHECKING:  # a server may never need them, and they would slow its start
    from teletensor_server.storage.checkpoints.state import StateDirectory
    from teletensor_server.worker.rings import RingLoan

_log = logging.getLogger(__name__)
_WIND_DOWN_SECONDS = 2
_QUIET_SECONDS = 0.25  # a client may be about to fetch what has just finished
_MAX_LEASE_SWEEP_SECONDS = 1
_BACK_END_POLL_SECONDS = 2
_MAX_CRASHES = 3
_STUCK_SECONDS = 1.5
# A round trip takes the GIL about twenty times, and waits this long each time behind a busy job.
_SWITCH_SECONDS = 0.0005


class Charter(NamedTuple):
    """What a worker is told beside the server's flags. It travels as JSON."""

    server_id: str
    limits: dict[str, int]
    state_folder: str = ""
    state_problem: str = ""  # why there is none, if the operator meant there to be one
    user: str = ""
    worker_id: str = "0" * 8
    endings: tuple[tuple[str, str, str], ...] = ()  # what earlier workers' clients are to be told
    crashes: int = 0  # of its predecessors, in a row
    is_first: bool = True  # then what it cannot reach stops the server's start


class Neighbours(OtherUsers, Protocol):
    def ask_for_room(self, nbytes: int, urgency: Urgency) -> None: ...


class Host:
    """It is made on the event loop. A ValueError is for the operator."""

    def __init__(
        self,
        args: argparse.Namespace,
        charter: Charter,
        roots: Roots,
        memory: Budget,
        neighbours: Neighbours | None = None,
    ) -> None:
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about clients' data
        sys.setswitchinterval(_SWITCH_SECONDS)
        INSTALLED.locate = roots.locate
        self.user = user = User(charter.user, Limits(**charter.limits), memory)
        self.registry = Registry(
            user,
            choosing.from_flags(args, may_be_away=not charter.is_first),
            roots,
            Publications(user.name, neighbours),
            lease=args.lease,
            server_id=charter.server_id,
            worker_id=charter.worker_id,
        )
        self.registry.endings = {key: (kind, text) for key, kind, text in charter.endings}
        self.state: StateDirectory | None = None
        self.state_problem = charter.state_problem
        self.rings: dict[str, RingLoan] = {}  # by name
        self.is_faulty = False  # the back end is broken
        self.lending = asyncio.Lock()  # over moving an array to shared memory
        self.is_draining = False
        self._args, self._crashes = args, charter.crashes
        self._chores: list[asyncio.Task[None]] = []
        self._deadline = math.inf  # of a drain
        self._stopping: asyncio.Task[bool] | None = None
        spilled = None
        if charter.state_folder:
            from teletensor_server.storage.checkpoints import state

            folder = Path(charter.state_folder)
            self.state = state.StateDirectory(folder, user.name, user.limits.max_threads)
            if user.limits.spill_limit:
                spilled = spill.SpillFolder(spill.folder_in(folder) / charter.worker_id, user)
        disk = spilled or spill.SpillFolder(None, user)
        is_automatic = user.limits.spill_limit > 0
        self.registry.backend.allow_overflow(user.account, disk, is_automatic=is_automatic)
        ask = neighbours.ask_for_room if neighbours else lambda nbytes, urgency: None
        self.spiller = Spiller(spilled, self.registry.holdings, self.registry.is_closing, ask)
        memory.relief = self.spiller if spilled or neighbours else None

    async def start(self) -> None:
        """Restores the user's contexts, and goes on with their jobs."""
        registry = self.registry
        if self.state is not None:
            self.spiller.is_restoring = True
            restored = self.state.restore(registry.to_restore)
            while context := await asyncio.to_thread(next, restored, None):
                registry.add(context)
            self.spiller.is_restoring = False
        for job in (x for context in registry.contexts.values() for x in context.jobs.all()):
            if job.is_active and self._crashes >= _MAX_CRASHES:
                job.fail(StateError(f"its worker crashed {self._crashes} times in a row"))
            elif job.is_active:
                registry.scheduler.start(job)
        chores = [
            garbage.collect(registry),
            garbage.count_overhead(registry),
            every(min(registry.lease / 4, _MAX_LEASE_SWEEP_SECONDS), self._end_leases),
            every(self._args.checkpoint_interval, self._save_in_background),
            every(_BACK_END_POLL_SECONDS, self._try_back_end),
        ]
        self._chores = list(map(asyncio.create_task, chores))

    async def _end_leases(self) -> None:
        self.registry.end_leases(time.monotonic())

    async def _save_in_background(self) -> None:
        if self.state is not None:
            await self.state.save_in_background(self.registry.contexts.values())

    async def _try_back_end(self) -> None:
        self.is_faulty = self.is_faulty or not await asyncio.to_thread(self.registry.backend.works)

    async def try_to_save(self) -> bool:
        """Returns whether every named context is on disk, if there is a state directory."""
        contexts = list(self.registry.contexts.values())
        return not self.state or all(await asyncio.gather(*map(self.state.try_to_save, contexts)))

    async def delete_context(self, name: str, spared: str = "") -> None:
        if self.state is not None:
            self.state.check_readable(name)
        context = self.registry.delete(name, spared)
        if self.state is not None:
            await self.state.delete(context)

    @property
    def holds_nothing(self) -> bool:
        is_writing = self.state is not None and self.state.is_writing
        return not (self.registry.attachments or self.registry.contexts or is_writing)

    @property
    def is_stuck(self) -> bool:
        """Whether a cancelled kernel goes on, and a new process would lack nothing of this one."""
        registry = self.registry
        is_needed = registry.attachments or registry.dispatcher.is_awaited
        if is_needed or not registry.threads.has_stuck_op(_STUCK_SECONDS):
            return False
        slots = [slot for context in registry.contexts.values() for slot in context.slots()]
        can_save = self.state is not None and not any(x.access.locked() for x in slots)
        return can_save or not registry.contexts

    def stop(self, drain_seconds: float) -> "asyncio.Task[bool]":
        """Gives whether every named context is on disk. A second call can cut the drain short."""
        self.is_draining = True
        self._deadline = min(self._deadline, time.monotonic() + drain_seconds)
        self._stopping = self._stopping or asyncio.create_task(self._stop(bool(drain_seconds)))
        return self._stopping

    async def _stop(self, should_drain: bool) -> bool:
        registry = self.registry
        if should_drain:
            await self._drain()
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        registry.close()
        if self.state is None:
            return True
        # Cancelled batches still set their names.
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        while registry.threads.busy and time.monotonic() < deadline and not self.is_stuck:
            await asyncio.sleep(0.01)
        return await self.state.save_last(registry.contexts.values())

    async def _drain(self) -> None:
        """The clients that are here go on until all are quiet, or time is up."""
        registry = self.registry

        def have_worked_since(moment: float) -> bool:
            is_called = registry.dispatcher.has_worked_since(moment)
            return is_called or any(
                x.has_worked_since(moment) for x in registry.attachments.values()
            )

        while have_worked_since(time.monotonic() - _QUIET_SECONDS):
            if time.monotonic() > self._deadline:
                _log.warning("work that is still running is cancelled (--drain-time)")
                return
            await asyncio.sleep(0.02)


async def every(seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception:
            _log.exception("a periodic task failed")
