"""The parts of a running server that its RPCs share."""

import collections
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from teletensor_server.contexts.registry import Registry
from teletensor_server.gateway.gate import Gate
from teletensor_server.gateway.health import Health

if TYPE_CHECKING:  # a server may never need them, and they would slow its start
    from teletensor_server.gateway.rings import RingLoan
    from teletensor_server.storage.checkpoints.state import StateDirectory


@dataclass
class Host:
    gate: Gate
    registry: Registry
    state: "StateDirectory | None"
    # Why not, if the operator meant there to be a state directory.
    state_problem: str = ""
    health: Health = field(init=False)
    started: float = field(default_factory=time.monotonic)
    # How many have ended, by method and status code.
    calls: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    rings: dict[str, "RingLoan"] = field(default_factory=dict)  # by name
    # By user, the calls that may still send something.
    sending: collections.Counter[str] = field(default_factory=collections.Counter)

    def __post_init__(self) -> None:
        self.health = Health(self.registry.backend)
        self.gate.on_revoked = self.registry.revoke
        for context in self.state.restore(self.registry.new_context) if self.state else ():
            self.registry.add(context)

    async def delete_context(self, user: str, name: str, spared: str = "") -> None:
        if self.state is not None:
            self.state.check_readable(user, name)
        context = self.registry.delete(user, name, spared)
        if self.state is not None:
            await self.state.delete(context)

    async def save_in_background(self) -> None:
        if self.state is not None:
            await self.state.save_in_background(self.registry.contexts.values())

    async def save_last(self) -> bool:
        """Returns whether every named context is on disk, if there is a state directory."""
        return self.state is None or await self.state.save_last(self.registry.contexts.values())
