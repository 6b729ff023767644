"""Collects what a block of code costs, from all of the process's links."""

import collections

from teletensor._transport import open_links, patience, sites
from teletensor._transport.link import Link
from teletensor._transport.outbox import meters_running
from teletensor_protocol.v1.service_pb2 import Reply


def _traffic(link: Link) -> tuple[int, int, int]:
    return link.round_trips, link.bytes_sent, link.bytes_received


class Meter:
    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.waits: dict[tuple[str, str], list[float]] = collections.defaultdict(list)  # by line
        self.traffic = [0, 0, 0]
        self._before: dict[Link, tuple[int, int, int]] = {}
        self._replies: list[Reply] = []  # each link's reader appends

    def start(self) -> None:
        for link in list(open_links):
            link.outbox.locked(link.outbox.send_now)  # earlier ops are not in a timed batch
            self._before[link] = _traffic(link)
        meters_running.append(self)

    def follow(self, link: Link) -> None:
        """For one that is opened meanwhile."""
        self._before[link] = 0, 0, 0

    def note_reply(self, reply: Reply) -> None:
        if reply.costs:
            self._replies.append(type(reply)(costs=reply.costs))

    def note_wait(self, seconds: float) -> None:
        awaiter = patience.awaiter.get()
        site = awaiter.site if awaiter else sites.users_own()
        self.waits[sites.describe(site, is_short=True), sites.source(site)].append(seconds)

    def stop(self, *, wait: bool) -> None:
        """`wait` is for the block's queued ops, which have no times until they have run."""
        meters_running.remove(self)
        links = list(self._before)
        try:
            ends = [link.outbox.locked(link.outbox.end_batch) for link in links]
            for link, batch in zip(links, ends, strict=True):
                if wait and batch and link.is_up:
                    link.outbox.wait_for_reply(batch)
        finally:
            for link, before in self._before.items():
                steps = zip(self.traffic, _traffic(link), before, strict=True)
                self.traffic = [total + now - then for total, now, then in steps]
            for reply in self._replies[:]:
                for label, cost in reply.costs.items():
                    self.counts[label] += cost.count
                    self.seconds[label] += cost.seconds
            self._before, self._replies = {}, []
