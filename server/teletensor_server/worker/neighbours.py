"""What a worker's threads ask of the other users' workers, by way of the gateway."""

import asyncio
import concurrent.futures
import contextlib
import weakref
from collections.abc import Coroutine
from typing import Any, TypeVar

from teletensor_protocol import specs
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device
from teletensor_server.contexts.spilling import Urgency
from teletensor_server.runtime import jobs
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.memory import Account, Budget, Value
from teletensor_server.worker import lending
from teletensor_server.worker.exchange import Exchange
from teletensor_server.worker.lines import HungUpError, Line

T = TypeVar("T")

_POLL_SECONDS = 0.1


class Neighbours:
    account: Account  # the user's
    device: Device  # where borrowed arrays go

    def __init__(self, gateway: Exchange) -> None:
        self._gateway = gateway
        self._loop = asyncio.get_running_loop()
        self._borrowed: weakref.WeakValueDictionary[str, Value] = weakref.WeakValueDictionary()
        self._loans: set[asyncio.Task[None]] = set()

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        answer = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not concurrent.futures.wait([answer], _POLL_SECONDS).done:
                stop_if_cancelled(jobs.current.get())
            return answer.result()
        finally:
            answer.cancel()

    async def _ask(self, **request: Any) -> Any:
        with contextlib.closing(await self._gateway.dial(request)) as line:
            return await line.read_json()

    def ask_for_room(self, nbytes: int, urgency: Urgency) -> None:
        self._wait_for(self._ask(subject="room", nbytes=nbytes, urgency=urgency))

    def published(self) -> list[str]:
        return list(self._wait_for(self._ask(subject="published")))

    def borrow(self, owner: str, name: str) -> Value | None:
        found = self._wait_for(self._borrow(owner, name))
        if not found:
            return None
        value, is_copy = found.pop()
        if self.device.is_numpy and not is_copy:
            return value
        own = Value(self.account, value.spec, value.spec.nbytes)
        own.array = value.array.copy("K")
        return moving.to_device(own, self.device)

    async def _borrow(self, owner: str, name: str) -> list[tuple[Value, bool]]:
        """A list, so that the caller can take the value out of the future."""
        with contextlib.ExitStack() as undo:
            line = await self._gateway.dial({"subject": "loan", "owner": owner, "name": name})
            undo.callback(line.close)
            if (offer := await line.read_json()) is None:
                return []
            if (value := self._borrowed.get(offer["id"])) is None:
                array = lending.mapped(line.descriptors[0], offer)
                # The gateway counts it for the server, once the owner does not.
                account = Account(Budget(), self.account.user)
                value = Value(account, specs.spec_of(array, array.dtype), 0)
                value.array, self._borrowed[offer["id"]] = array, value
                loan = asyncio.create_task(self._keep(line, weakref.ref(value)))
                self._loans.add(loan)
                loan.add_done_callback(self._loans.discard)
                weakref.finalize(value, self._loop.call_soon_threadsafe, line.close)
                undo.pop_all()
            return [(value, offer["is_copy"])]

    async def _keep(self, line: Line, held: "weakref.ref[Value]") -> None:
        """It counts against this user from when its owner lets go."""
        with contextlib.suppress(HungUpError):
            await line.read()
            if value := held():
                value.charge(value.spec.nbytes)
