"""Counts and times the ops of a batch whose client has asked what they cost."""

import contextlib
import time
from collections.abc import Iterable, Mapping

from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.backend import Backend
from teletensor_server.engine.numbered import NumberedOp

_MAX_NAMES_IN_LOOP = 5


class Stopwatch:
    """It stands in for the table of numbered ops, so that an untimed batch pays nothing for it."""

    def __init__(
        self, numbered: Mapping[int, NumberedOp], reply: pb.Reply, backend: Backend
    ) -> None:
        self._backend = backend
        self._numbered = numbered
        self._costs = reply.costs
        self._running = ""
        self._since = 0.0

    def get(self, number: int) -> NumberedOp | None:
        """The interpreter looks an op up just before it runs it."""
        op = self._numbered.get(number)
        self.count([op] if op else [])
        self.start(op.label if op else "")
        return op

    def count(self, ops: Iterable[NumberedOp]) -> None:
        for op in ops:
            self._costs[op.label].count += 1

    def start_on(self, ops: Iterable[NumberedOp]) -> None:
        """For ops that run as one."""
        labels = list(dict.fromkeys(op.label for op in ops))
        more = "+..." if len(labels) > _MAX_NAMES_IN_LOOP else ""
        self.start("+".join(labels[:_MAX_NAMES_IN_LOOP]) + more)

    def start(self, label: str) -> None:
        """Ends the last lap. Time under an empty label is nobody's."""
        if self._running:
            # A GPU's have only been started. Their failure is for whoever reads the result.
            with contextlib.suppress(Exception):
                self._backend.wait_for_kernels()
            self._costs[self._running].seconds += time.perf_counter() - self._since
        self._running, self._since = label, time.perf_counter()
