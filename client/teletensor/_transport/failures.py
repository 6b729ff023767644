"""What a client knows of its ops that have failed: their lines, and which nobody has seen."""

import collections
import logging
from collections.abc import Mapping

from teletensor._transport import sites
from teletensor._transport.sites import BodySites, Site
from teletensor_protocol import errors
from teletensor_protocol.errors import Error
from teletensor_protocol.v1 import service_pb2 as pb

_MAX_SITES = 1 << 16
_MAX_ALIKE = 1000  # the server holds no more as unseen
_REFUSALS = (errors.LimitError.kind, errors.OutOfMemoryError.kind)

_log = logging.getLogger("teletensor")


def _line(site: Site) -> tuple[str, int]:
    return site[0].co_filename, sites.line_of(site)


class Failures:
    """Each is known by its origin, the id of its op's first output."""

    def __init__(self) -> None:
        self._sites: collections.OrderedDict[int, tuple[Site, list[BodySites]]]
        self._sites = collections.OrderedDict()
        self._by_line: dict[tuple[str, int], list[int]] = {}  # since that line's last was read
        self.excused: list[int] = []  # for the next batch
        self._on_server: dict[int, pb.Failure] = {}  # the first of those that it holds as unseen
        self._more_on_server = 0
        self._delivered: dict[int, pb.Failure] = {}  # for a wait, which may have been given up

    def note(
        self, reply: pb.Reply, lines: Mapping[int, Site], bodies: Mapping[int, list[BodySites]]
    ) -> None:
        for origin in reply.failed[:]:
            if origin in lines:
                self._sites[origin] = lines[origin], bodies.get(origin, [])
                alike = self._by_line.setdefault(_line(lines[origin]), [])
                alike += [origin][: _MAX_ALIKE - len(alike)]
                if len(self._sites) > _MAX_SITES:
                    _, (site, _) = self._sites.popitem(last=False)
                    self._by_line.pop(_line(site), None)
        if reply.HasField("unseen"):
            self._on_server = {x.origin: x for x in reply.unseen.first}
            self._more_on_server = reply.unseen.count - len(self._on_server)
            for x in (*reply.checked, *[reply.dropped][: reply.HasField("dropped")]):
                if x.kind != "cancelled":
                    self._delivered[x.origin] = x

    def take(self, failure: pb.Failure) -> Error:
        """As `describe`, for one that the user is about to see.

        One mistake can fail several ops of a call, and a limit refuses op after op. So no later
        read is to raise the others from the same line.
        """
        self._on_server.pop(failure.origin, None)
        was_read = self._delivered.pop(failure.origin, None) is None
        if (was_read or failure.kind in _REFUSALS) and (known := self._sites.get(failure.origin)):
            self.excused += self._by_line.pop(_line(known[0]), ())
        return self.describe(failure)

    def describe(self, failure: pb.Failure) -> Error:
        if failure.origin not in self._sites:
            return errors.of_kind(failure.kind, failure.message)
        site, bodies = self._sites[failure.origin]
        inner = [x for body in bodies if (x := body.get(failure.function, {}).get(failure.node))]
        path = [*inner[-1:], site]
        where = ", in a call at ".join(map(sites.describe, path))
        error = errors.of_kind(failure.kind, f"{failure.message} (issued at {where})")
        if failure.kind != "cancelled":
            # Python 3.10 has no `add_note`, though IPython and pytest print notes there too.
            vars(error)["__notes__"] = [f"  {sites.quote(x)}" for x in path if sites.source(x)]
        return error

    def log_unseen(self) -> None:
        """For when no wait is left to raise them."""
        for _, failure in sorted({**self._on_server, **self._delivered}.items()):
            error = self.take(failure)
            name = type(error).__mro__[2].__name__  # NumPy's, which follows `Error`
            _log.error("teletensor: an op failed, and nothing read its result: %s: %s", name, error)
        if self._more_on_server:
            _log.error("teletensor: %d more failed unread", self._more_on_server)
