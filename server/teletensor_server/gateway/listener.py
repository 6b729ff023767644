"""Where the server listens, and the URL that reaches it there."""

import argparse
import contextlib
import ipaddress
import logging
import os
import shutil
import socket
import stat
import urllib.parse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from teletensor_connect import sockets
from teletensor_protocol import DEFAULT_PORT
from teletensor_server.storage import home

if TYPE_CHECKING:
    from teletensor_server.gateway.tls import ServerTls

_log = logging.getLogger(__name__)
_TLS_FLAGS = ("--tls", "--tls-cert", "--tls-key", "--tls-client-ca")


class ListenError(ValueError):
    pass


@dataclass(frozen=True)
class UnixListener:
    path: str
    is_local = True

    @property
    def secret_files(self) -> tuple[Path, ...]:
        return ()

    def bind(self, server: grpc.aio.Server) -> str:
        """Returns the URL."""
        # gRPC would silently take over a socket that another server is using.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISSOCK(os.stat(self.path).st_mode):
                raise ListenError(f"cannot listen on {self.path!r}: it exists and is no socket")
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self.path) == 0:
                    raise ListenError(f"cannot listen on {self.path!r}: it is already in use")
        address = f"unix:{urllib.parse.quote(self.path)}"
        umask = os.umask(0o177)
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise ListenError(_why_not(socket.AF_UNIX, self.path, address)) from None
        finally:
            os.umask(umask)
        return address


@dataclass(frozen=True)
class TcpListener:
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int
    tls: "ServerTls | None" = None
    last_port: int = 0  # what port 0 tries first, so that the URL stays the same

    @property
    def is_local(self) -> bool:
        return self.ip.is_loopback

    @property
    def secret_files(self) -> tuple[Path, ...]:
        return (self.tls.key_file,) if self.tls else ()

    def bind(self, server: grpc.aio.Server) -> str:
        """Returns the URL."""
        try:
            port = self._add_port(server, self.port or self.last_port)
        except ListenError:
            if self.port or not self.last_port:
                raise
            port = self._add_port(server, 0)
        host = socket.gethostname() if self.ip.is_unspecified else str(self.ip)
        if self.tls:
            return f"teletensor://{_join(self.tls.host_for_url(host), port)}?{self.tls.query}"
        if not self.is_local:
            _log.warning(
                "tokens and data cross the network unencrypted; clients must give plaintext=True"
            )
        return f"teletensor://{_join(host, port)}"

    def _add_port(self, server: grpc.aio.Server, port: int) -> int:
        address = _join(str(self.ip), port)
        try:
            if self.tls:
                return server.add_secure_port(address, self.tls.credentials())
            return server.add_insecure_port(address)
        except RuntimeError:
            family = socket.AF_INET6 if self.ip.version == 6 else socket.AF_INET
            raise ListenError(_why_not(family, (str(self.ip), port), address)) from None


Listener = UnixListener | TcpListener


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the network", "Off loopback the server speaks TLS.")
    group.add_argument(
        "--listen",
        default=f"127.0.0.1:{DEFAULT_PORT}",
        metavar="ADDRESS",
        help="HOST:PORT or unix:PATH; port 0 takes a free one (default: %(default)s)",
    )
    group.add_argument("--tls", action="store_true", help="speak TLS on loopback too")
    group.add_argument(
        "--tls-cert",
        type=Path,
        metavar="FILE",
        help="your own certificate, then its chain, in PEM (default: one that the server makes)",
    )
    group.add_argument(
        "--tls-key",
        type=Path,
        metavar="FILE",
        help="the key of --tls-cert (default: in the same file)",
    )
    group.add_argument(
        "--tls-client-ca",
        type=Path,
        metavar="FILE",
        help="admit only clients with a certificate from an authority in this file",
    )
    group.add_argument(
        "--plaintext", action="store_true", help="no TLS off loopback; clients must ask for it too"
    )


def from_flags(args: argparse.Namespace) -> Listener:
    where = parse(args.listen)
    if args.no_auth and not where.is_local:
        raise ListenError(
            f"--no-auth is refused off loopback: anyone who reaches {args.listen} could use it"
        )
    asking = next((x for x in _TLS_FLAGS if getattr(args, x[2:].replace("-", "_"))), None)
    if asking and args.plaintext:
        raise ListenError(f"--plaintext contradicts {asking}: drop one")
    if isinstance(where, UnixListener):
        if asking:
            raise ListenError(f"{asking} needs --listen HOST:PORT: a Unix socket has no TLS")
        return where
    if asking or not (where.is_local or args.plaintext):
        return replace(where, tls=_tls_from_flags(args))
    return where


def _tls_from_flags(args: argparse.Namespace) -> "ServerTls":
    from teletensor_server.gateway import own_certificate, tls

    if args.tls_cert:
        files = args.tls_cert.expanduser(), (args.tls_key or args.tls_cert).expanduser()
    elif args.tls_key:
        raise ListenError("--tls-key needs --tls-cert, the certificate that it belongs to")
    else:
        files = own_certificate.files_in(home.folder(args))
    return tls.ServerTls(*files, args.tls_client_ca and args.tls_client_ca.expanduser())


def private(cleanup: contextlib.ExitStack) -> Listener:
    folder = sockets.private_folder()
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return UnixListener(os.path.join(folder, "socket"))


def parse(address: str) -> Listener:
    if address.startswith("unix:"):
        return UnixListener(os.path.abspath(address.removeprefix("unix:").removeprefix("//")))
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise ListenError(f"cannot listen on {address!r}: write HOST:PORT or unix:PATH")
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ListenError(f"cannot listen on {address!r}: {error}") from None
    # One address only: given a name with two, gRPC reports success if either is free.
    ips = [ipaddress.ip_address(entry[4][0]) for entry in found]
    return TcpListener(min(ips, key=lambda ip: ip.version), int(port))


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _why_not(family: socket.AddressFamily, address: str | tuple[str, int], shown: str) -> str:
    """gRPC does not say why it could not bind, so the system is asked."""
    try:
        with socket.socket(family) as probe:
            probe.bind(address)
    except OSError as error:
        return f"cannot listen on {shown}: {error.strerror or error}"
    return f"cannot listen on {shown}"
