"""Answers what a worker asks of the others: room in memory, and published arrays."""

import asyncio
import collections
import contextlib
from collections.abc import Mapping
from typing import Any

from teletensor_protocol.errors import UnavailableError, quote
from teletensor_server.contexts.spilling import Urgency
from teletensor_server.gateway import routing
from teletensor_server.gateway.worker_process import WorkerProcess
from teletensor_server.runtime.ledger import Ledger
from teletensor_server.worker.lines import HungUpError, Line

_ANSWER_SECONDS = 2
_SLOWEST_DISK = 20e6  # bytes a second


class Sharing:
    def __init__(self, workers: Mapping[str, WorkerProcess], ledger: Ledger, limit: int) -> None:
        self._workers, self._ledger, self._limit = workers, ledger, limit
        row = ledger.open_row()
        assert row
        self._row = row  # for the arrays that only readers hold
        self._orphans: collections.Counter[str] = collections.Counter()  # their readers, by id

    @property
    def orphaned_bytes(self) -> int:
        return self._ledger[self._row]

    async def answer(self, asker: WorkerProcess, line: Line, request: dict[str, Any]) -> None:
        others = [x for x in self._workers.values() if x is not asker]
        if request["subject"] == "loan":
            await self._lend(line, request["owner"], request["name"])
        elif request["subject"] == "published":
            lists = await asyncio.gather(
                *(_try(x, "list_published", _ANSWER_SECONDS) for x in others if x.is_ready)
            )
            await line.write_json([name for names in lists for name in names or ()])
        else:
            await self._make_room(asker, others, request["nbytes"], Urgency(request["urgency"]))

    async def _make_room(
        self, asker: WorkerProcess, others: list[WorkerProcess], nbytes: int, urgency: Urgency
    ) -> None:
        """Arrays that are in use are taken only from those who have more than an even share."""
        ledger = self._ledger
        even = self._limit // (1 + sum(bool(ledger[x.row]) for x in others))
        for worker in sorted(others, key=lambda x: -ledger[x.row]):
            wanted = ledger.total() - ledger[asker.row] + nbytes - self._limit
            most = ledger[worker.row] - (even if urgency is Urgency.ANY else 0)
            if (wanted := min(wanted, most)) > 0:
                seconds = (
                    _ANSWER_SECONDS + (urgency > Urgency.SLACK) * ledger[worker.row] / _SLOWEST_DISK
                )
                if await _try(worker, "list_published", _ANSWER_SECONDS) is not None:  # it is awake
                    await _try(worker, "give_back", seconds, nbytes=wanted, urgency=urgency)

    async def _lend(self, reader: Line, user: str, name: str) -> None:
        if (worker := self._workers.get(user)) is None:
            return
        await asyncio.wait([worker.started])
        with contextlib.closing(
            await worker.exchange.dial({"method": "lend", "name": name})
        ) as owner:
            try:
                offer = await owner.read_json()
            except HungUpError:
                raise UnavailableError(
                    f"the worker of {quote(user)} has just ended: try again"
                ) from None
            await reader.write_json(offer, owner.descriptors)
            if offer is None:
                return
            await asyncio.shield(owner.hung_up)
        self._count_reader(offer, +1)
        try:
            await reader.write(b"")  # its owner has let go
            await asyncio.shield(reader.hung_up)
        finally:
            self._count_reader(offer, -1)

    def _count_reader(self, offer: dict[str, Any], change: int) -> None:
        had_any = offer["id"] in self._orphans
        self._orphans += collections.Counter({offer["id"]: change})
        self._ledger[self._row] += offer["nbytes"] * ((offer["id"] in self._orphans) - had_any)


async def _try(worker: WorkerProcess, method: str, seconds: float, **arguments: Any) -> Any:
    """None if it does not answer, so that no worker can hold up another for long."""
    with contextlib.suppress(Exception):
        return await asyncio.wait_for(routing.order(worker, method, **arguments), seconds)
    return None
