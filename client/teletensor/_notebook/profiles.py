"""`tt.profile`: what a block of code cost."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from teletensor._display import Displayed
from teletensor._notebook import cards
from teletensor._transport.meters import Meter
from teletensor_protocol.errors import Error

_MAX_ROWS = 10


class Wait(NamedTuple):
    """A line that waited for the server: where it is, its text, how often, and how long in all."""

    line: str
    source: str
    times: int
    seconds: float


@dataclass(repr=False)
class Profile(Displayed):
    """What a block cost. It is filled in when the block ends, and prints as a report.

    `op_counts` and `server_seconds` are by op. Ops that ran as one loop share a time, under a
    name such as "multiply+add". `waits` has the longest first.
    """

    seconds: float = 0.0
    round_trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    op_counts: dict[str, int] = field(default_factory=dict)
    server_seconds: dict[str, float] = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)

    @property
    def ops(self) -> int:
        """How many ops the server was given. A call of a function is one."""
        return sum(self.op_counts.values())

    def _card(self) -> cards.Card:
        facts = [
            cards.count(self.ops, "op"),
            cards.count(self.round_trips, "round trip"),
            f"{cards.size(self.bytes_sent)} sent",
            f"{cards.size(self.bytes_received)} received",
        ]
        busy, waited = sum(self.server_seconds.values()), sum(x.seconds for x in self.waits)
        times = f"Server time {_time(busy)}; your lines waited {_time(waited)}"
        counts = {name: f"{count:,}" for name, count in self.op_counts.items()}
        ops = [
            [name, counts.get(name, ""), _time(seconds) if seconds else "fused"]
            for name, seconds in self.server_seconds.items()
        ]
        waits = [[_time(x.seconds), f"{x.times:,}", x.line, x.source] for x in self.waits]
        parts = [
            cards.Note(times),
            *_table(["Op", "Count", "Server time"], ops, [1, 2]),
            *_table(["Waited", "Times", "At", ""], waits, [0, 1]),
        ]
        return cards.Card(_time(self.seconds), facts, parts=parts)


def _table(header: list[str], rows: list[list[str]], numeric: list[int]) -> list[cards.Part]:
    more = [cards.Note(f"and {len(rows) - _MAX_ROWS:,} more")] if len(rows) > _MAX_ROWS else []
    return [cards.Table(header, rows[:_MAX_ROWS], numeric), *more] if rows else []


def _time(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1000:.{1 if seconds >= 0.001 else 3}f} ms"


class Measurement:
    """It starts when it is made."""

    def __init__(self) -> None:
        self.cost = Profile()
        self._meter, self._began = Meter(), time.perf_counter()
        self._meter.start()

    def finish(self, *, wait: bool) -> None:
        cost, meter = self.cost, self._meter
        try:
            with contextlib.suppress(Error):  # the next use of a lost server will say so
                meter.stop(wait=wait)
        finally:
            cost.seconds = time.perf_counter() - self._began
            cost.round_trips, cost.bytes_sent, cost.bytes_received = meter.traffic
            cost.op_counts = {name: count for name, count in meter.counts.most_common() if count}
            cost.server_seconds = dict(sorted(meter.seconds.items(), key=lambda item: -item[1]))
            waits = [Wait(*line, len(times), sum(times)) for line, times in meter.waits.items()]
            cost.waits = sorted(waits, key=lambda x: -x.seconds)


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Measures a block: `with tt.profile() as cost: ...`, and then `print(cost)`.

    It covers all contexts and threads. The end of the block waits for the ops that it has queued,
    without raising their failures, and that wait is no round trip of the block's.
    """
    measurement, has_succeeded = Measurement(), False
    try:
        yield measurement.cost
        has_succeeded = True
    finally:
        measurement.finish(wait=has_succeeded)
