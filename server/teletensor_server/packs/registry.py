"""The packs that are installed beside the server. Each is loaded at its first use.

Only the operator's entry points say what is imported. A name on the wire is a key in their tables.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from teletensor_protocol.errors import NotFoundError, UnsupportedError, quote
from teletensor_protocol.v1 import packs_pb2
from teletensor_server.packs import loading
from teletensor_server.packs.declaring import PackOp

GROUP = "teletensor.ops"

_log = logging.getLogger(__name__)


def _no_roots(path: str) -> Any:
    raise UnsupportedError("this process has no roots")


class Registry:
    def __init__(self) -> None:
        self.locate: Callable[[str], Any] = _no_roots  # a client's path, as a `Location`
        self._entry_points: dict[str, Any] | None = None
        self._packs: dict[str, dict[str, PackOp | None] | None] = {}  # None has failed to load
        self._locks: dict[str, threading.RLock] = {}  # a slow import holds up no other pack

    def find(self, name: str) -> PackOp:
        pack, _, short = name.rpartition(".")
        if pack not in self._installed():
            raise NotFoundError(f"the server has no pack {quote(pack)}, for the op {quote(name)}")
        if (ops := self._load(pack)) is None:
            raise NotFoundError(f"the pack {quote(pack)} failed to load: see the server's log")
        if short not in ops:
            raise NotFoundError(f"the server's pack {quote(pack)} has no op {quote(short)}")
        if (op := ops[short]) is None:
            raise NotFoundError(f"the op {quote(name)} failed to load: see the server's log")
        return op

    def listing(self) -> packs_pb2.PackOps:
        """Without the packs that have a dot in their names, which serve a client's own module."""
        listed = packs_pb2.PackOps()
        packs = {pack: x for pack, x in sorted(self._installed().items()) if "." not in pack}
        with ThreadPoolExecutor() as pool:  # side by side, since each starts a Python
            pool.map(loading.trial_import, {x.module for x in packs.values()})
        for pack in packs:
            if (ops := self._load(pack)) is None:
                listed.skipped.append(pack)
            for name, op in (ops or {}).items():
                if op is None:
                    listed.skipped.append(f"{pack}.{name}")
                else:
                    listed.ops.append(op.describe(f"{pack}.{name}"))
        return listed

    def _installed(self) -> dict[str, Any]:
        if self._entry_points is None:
            from importlib import metadata  # it would slow the server's start

            found: dict[str, Any] = {}
            for entry in metadata.entry_points(group=GROUP):
                if found.setdefault(entry.name, entry).value != entry.value:
                    _log.error("%s is skipped: another pack is named %r", entry.value, entry.name)
            self._entry_points = found
        return self._entry_points

    def _load(self, pack: str) -> dict[str, PackOp | None] | None:
        if pack not in self._packs:
            with self._locks.setdefault(pack, threading.RLock()):
                if pack not in self._packs:
                    self._packs[pack] = loading.load(self._installed()[pack])
        return self._packs[pack]


INSTALLED = Registry()  # what is installed is the same for the whole process
