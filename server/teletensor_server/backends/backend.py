"""The devices of one server."""

import collections
import logging
from collections.abc import Sequence
from typing import Any

from teletensor_protocol import devices
from teletensor_server.backends.device import Device
from teletensor_server.backends.out_of_core.local import Disk, LocalScheduler
from teletensor_server.backends.out_of_core.overflow import Overflow
from teletensor_server.backends.spread import Scheduler
from teletensor_server.ir.steps import Step
from teletensor_server.runtime import machine
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Value, fetch

_log = logging.getLogger(__name__)


class Backend:
    def __init__(self, name: str, members: Sequence[Device]) -> None:
        self.name = name
        self.first = members[0]
        self.fusion = self.first.fusion
        self._by_name = {device.name: device for device in members}
        self.names = list(self._by_name)

    def find(self, name: str) -> Device:
        """By any spelling. An empty name is the first."""
        if not name:
            return self.first
        found = devices.place(devices.parse(name), self.names)
        return self._by_name[str(found._replace(is_short=True))]

    def holding(self, value: Value) -> Device:
        """As a client knows it."""
        device = value.spec.device or self.first
        return device.home if isinstance(device, Overflow) else device

    def allow_overflow(self, account: Account, disk: Disk, *, is_automatic: bool) -> None:
        limit, members = min(account.server.most, account.user.limit), self._by_name.values()
        threads = self.fusion.threads if self.first.is_numpy else machine.cores()
        local = LocalScheduler(limit, threads, disk)
        cluster = next((x for x in members if isinstance(x, Scheduler)), None)
        for device in members:
            if device.is_counted:
                device.overflow = Overflow(device, account, limit, local, cluster)
                device.overflow.is_automatic = is_automatic or cluster is not None

    def fetch(self, step: Step, job: Job, operands: list[Any]) -> None:
        """Brings back a step's inputs that were spilled, as far as they fit."""
        if len(operands) > 1 and self.first.is_numpy and self.first.overflow:
            self.first.overflow.leave_on_disk(step, job, operands)
        fetch(operands)

    def wait(self) -> None:
        for device in self._by_name.values():
            device.wait()

    def wait_for_kernels(self) -> None:
        """Leaves out a cluster, where a wait would cut its graphs short and raise its failures."""
        for device in self._by_name.values():
            if device.is_counted:
                device.wait()

    def works(self) -> bool:
        """An op's error cannot tell bad input from a broken back end, but known input can."""
        try:
            for device in self._by_name.values():
                device.try_out()
        except MemoryError:
            pass  # it passes when someone frees an array
        except Exception:
            _log.critical("the back end has failed", exc_info=True)
            return False
        return True

    def fallbacks(self) -> collections.Counter[str]:
        counts = (collections.Counter(dict(x.fallbacks)) for x in self._by_name.values())
        return sum(counts, collections.Counter())
