"""The packs that are installed beside the server. Each is loaded at its first use.

Only the operator's entry points say what is imported. A name on the wire is a key in their tables.
"""

import inspect
import logging
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from teletensor_protocol.errors import NotFoundError, UnsupportedError, quote
from teletensor_protocol.v1 import packs_pb2
from teletensor_server.packs.declaring import PackOp

GROUP = "teletensor.ops"

_log = logging.getLogger(__name__)


def _no_roots(path: str) -> Any:
    raise UnsupportedError("this process has no roots")


class Registry:
    def __init__(self) -> None:
        self.locate: Callable[[str], Any] = _no_roots  # a client's path, as a `Location`
        self._entry_points: dict[str, Any] | None = None
        self._packs: dict[str, dict[str, PackOp] | None] = {}  # None has failed to load
        self._lock = threading.RLock()

    def find(self, name: str) -> PackOp:
        pack, _, short = name.rpartition(".")
        if pack not in self._installed():
            raise NotFoundError(f"the server has no pack {quote(pack)}, for the op {quote(name)}")
        if (ops := self._load(pack)) is None:
            raise NotFoundError(f"the pack {quote(pack)} failed to load: see the server's log")
        if short not in ops:
            raise NotFoundError(f"the server's pack {quote(pack)} has no op {quote(short)}")
        return ops[short]

    def listing(self) -> packs_pb2.PackOps:
        """Without the packs that have a dot in their names, which serve a client's own module."""
        listed = packs_pb2.PackOps()
        for pack in sorted(x for x in self._installed() if "." not in x):
            if (ops := self._load(pack)) is None:
                listed.skipped.append(pack)
            else:
                listed.ops.extend(op.describe(f"{pack}.{name}") for name, op in ops.items())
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

    def _load(self, pack: str) -> dict[str, PackOp] | None:
        if pack not in self._packs:
            with self._lock:
                if pack not in self._packs:
                    self._packs[pack] = _try_loading(pack, self._installed()[pack])
        return self._packs[pack]


def _try_loading(pack: str, entry: Any) -> dict[str, PackOp] | None:
    try:
        members = _members(pack, entry.load())
        ops = {name: x if isinstance(x, PackOp) else PackOp(x) for name, x in members.items()}
        for name, op in ops.items() if "." not in pack else ():
            try:
                op.describe(name)
            except Exception as error:
                raise ValueError(f"the op {name}: {error}") from error
    except (Exception, SystemExit):
        _log.exception("the pack %r failed to load, and is skipped", pack)
        return None
    return ops


def _members(pack: str, loaded: Any) -> Mapping[str, Any]:
    """An entry point names a module, a dict of ops, or one op."""
    if isinstance(loaded, Mapping):
        return loaded
    if not isinstance(loaded, ModuleType):
        return {pack: loaded}

    def is_op(name: str, x: Any) -> bool:
        if not (isinstance(x, PackOp) or inspect.isfunction(x)):
            return False
        if hasattr(loaded, "__all__"):
            return name in loaded.__all__
        is_own = isinstance(x, PackOp) or f"{x.__module__}.".startswith(f"{loaded.__name__}.")
        return is_own and not name.startswith("_")

    found = {name: x for name, x in vars(loaded).items() if is_op(name, x)}
    helpers = [y for x in found.values() if isinstance(x, PackOp) for y in (x.gradient, x.seconds)]
    return {name: x for name, x in found.items() if x not in helpers}


INSTALLED = Registry()  # what is installed is the same for the whole process
