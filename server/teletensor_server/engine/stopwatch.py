"""Counts and times the ops of a batch whose client has asked what they cost."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.backend import Backend
from teletensor_server.engine.numbered import NumberedOp

_MAX_NAMES_IN_LOOP = 5

Record: TypeAlias = tuple[NumberedOp | None, int, list[Any]]


class Stopwatch:
    def __init__(self, reply: pb.Reply, backend: Backend) -> None:
        self.is_holding = False  # the ops that come now are timed when they are released
        self._backend = backend
        self._costs = reply.costs
        self._running = ""
        self._since = 0.0

    def timing(self, records: Iterable[Record]) -> Iterator[Record]:
        """Wraps the decoder, so that an untimed batch pays nothing."""
        for record in records:
            if op := record[0]:
                self._costs[op.label].count += 1
                self.start("" if self.is_holding else op.label)
            yield record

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
