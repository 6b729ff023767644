"""The process's contexts: which is the default, and what becomes of them at a fork or exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any

from teletensor import _loading
from teletensor._core import scope
from teletensor._transport import CLOSE_SECONDS, open_links, patience
from teletensor._transport.embedded import EmbeddedServer
from teletensor._workarounds import libraries
from teletensor_protocol.errors import InvalidValueError, StateError, UnavailableError

if TYPE_CHECKING:
    from teletensor._remote.attachment import Attachment
    from teletensor._session.context import Context
    from teletensor_connect.addresses import Address
    from teletensor_connect.ssh.destination import Destination
    from teletensor_connect.ssh.tunnel import Tunnel

_lock = threading.RLock()
_by_arguments: weakref.WeakValueDictionary[object, Context] = weakref.WeakValueDictionary()
_default: Context | None = None
_returned: weakref.WeakKeyDictionary[Context, None] = weakref.WeakKeyDictionary()  # latest last
_FORKED = (
    "teletensor cannot be used in a process that was forked after it connected, because gRPC "
    'does not survive a fork: use multiprocessing\'s "spawn" or "forkserver" start method'
)
_MAY_RETURN = "If only the link is down, the handles that you have will work again when it is back."
_has_connected = is_forked = False


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    name: str | None = None,
    new: bool = False,
    fingerprint: str | None = None,
    tls: bool = False,
    ca: str | os.PathLike[str] | None = None,
    cert: str | os.PathLike[str] | None = None,
    key: str | os.PathLike[str] | None = None,
    plaintext: bool = False,
) -> Context:
    """Connects to a server, and makes the context the default for the whole process.

    `address` is `ssh://[USER@]HOST[:PORT]`, `HOST:PORT`, `unix:PATH` or the URL that the server
    printed. Without one, `TELETENSOR_ADDRESS` is used, or else a private server is started as a
    child process. The token is `token`, the URL's, or `TELETENSOR_TOKEN`. Clients that give the
    same `name` share named arrays, variables and functions, which outlive them.

    `ssh://` logs in with your own ssh and its configuration, and starts your personal server
    there, or finds it running. It needs no token or TLS. That server reads and writes the files
    that you can, starting from your home folder there, and runs until `teletensor stop`.

    Off loopback the connection is TLS, unless `plaintext=True`. The server's certificate must have
    the `fingerprint`, or come from an authority in the file `ca`, or else from one of the system's.
    `cert` and `key` are the files of a client certificate. On loopback any of these, or
    `tls=True`, asks for TLS. Each can be a parameter of the URL instead.

    The same arguments return the same context while it is usable; `new=True` makes another.
    """
    global _default, _has_connected
    if is_forked:
        raise StateError(_FORKED)
    if name is not None:
        _loading.preload("teletensor_protocol.functions")
        from teletensor_protocol import functions

        functions.check_name(name)
    if address is None:
        address = os.environ.get("TELETENSOR_ADDRESS") or None
    security = {"fingerprint": fingerprint, "tls": tls, "ca": ca, "cert": cert, "key": key}
    where = None
    if address is not None:
        where = _parse(address, token, plaintext=plaintext, **security)
    elif any(security.values()):
        raise InvalidValueError("TLS options need an address: give one, or set TELETENSOR_ADDRESS")
    with _lock:
        context = None if new else _by_arguments.get((where, name))
        try:
            if context is None or not context._attachment.link.is_usable():
                _has_connected = True
                context = _open(where, name)
        except UnavailableError as error:
            if context is None or context._attachment.link.outbox.error is not None:
                raise
            raise UnavailableError(f"{error} {_MAY_RETURN}") from None
        if not new:
            _by_arguments[where, name] = context
        _returned.pop(context, None)
        _default, _returned[context] = context, None
        return context


def _parse(address: str, token: str | None, **security: Any) -> Address | Destination:
    _loading.preload("teletensor_connect.addresses")
    from teletensor_connect import addresses

    if not addresses.is_ssh(address):
        return addresses.parse(address, token, os.environ.get("TELETENSOR_TOKEN"), **security)
    _loading.preload("teletensor_connect.ssh.tunnel")
    from teletensor_connect.ssh import destination

    return destination.parse(address, token=token, **security)


def _open(where: Address | Destination | None, name: str | None) -> Context:
    patience.default()  # a bad setting is refused before the server holds anything
    with contextlib.ExitStack() as undo:
        server = _way_to(where, undo)
        # Only now, so that both processes load at once.
        _loading.preload("teletensor._session.context")
        from teletensor._session.context import Context
        from teletensor._transport.link import Link

        context = Context(Link(server, name or ""), name, _forget)
        undo.pop_all()
    return context


def _way_to(
    where: Address | Destination | None, undo: contextlib.ExitStack
) -> Address | EmbeddedServer | Tunnel:
    if where is None:
        server = EmbeddedServer()
        undo.callback(server.stop)
        return server
    from teletensor_connect.addresses import Address

    if isinstance(where, Address):
        return where
    from teletensor_connect.ssh.tunnel import Tunnel

    return undo.enter_context(contextlib.closing(Tunnel(where)))


def _default_target() -> Attachment:
    return (_default or connect())._attachment


def _add_accessor() -> None:
    from teletensor._xarray import accessor  # noqa: F401 (it registers itself)


scope.default_target = _default_target
libraries.on_meeting_xarray.append(_add_accessor)


def sync_default() -> None:
    if _default is not None and not is_forked:
        _default.sync()


def _forget(context: Context) -> None:
    """If it was the default, the one before it takes over, so work does not move elsewhere."""
    global _default
    with _lock:
        _returned.pop(context, None)
        if _default is context:
            working = (x for x in reversed(list(_returned)) if x._attachment.link.is_up)
            _default = next(working, None)


# `patience` has loaded `logging`, whose own handler therefore runs after this one has warned.
@atexit.register
def _close_all() -> None:
    try:
        for link in list(open_links):
            link.pending_writes.flush(link.outbox.patience)
    finally:
        deadline = time.monotonic() + CLOSE_SECONDS
        for link in list(open_links):
            link.close(timeout=deadline - time.monotonic())


def _disown_all() -> None:
    global is_forked, _lock
    is_forked, _lock = _has_connected, threading.RLock()
    # They stay in `open_links`, so that no destructor reaches the parent's sockets.
    for link in open_links:
        link.disown(StateError(_FORKED))


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_disown_all)
