"""Where the server listens, and the URL that reaches it there."""

import argparse
import contextlib
import ipaddress
import os
import socket
import stat
import tempfile
import urllib.parse
from dataclasses import dataclass

import grpc

from teletensor_protocol import DEFAULT_PORT

_MAX_SOCKET_DIRECTORY = 70  # a socket's whole path has about 100 bytes


class ListenError(ValueError):
    pass


@dataclass(frozen=True)
class UnixListener:
    path: str
    is_local = True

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

    @property
    def is_local(self) -> bool:
        return self.ip.is_loopback

    def bind(self, server: grpc.aio.Server) -> str:
        """Returns the URL."""
        host = f"[{self.ip}]" if self.ip.version == 6 else str(self.ip)
        address = f"{host}:{self.port}"
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            family = socket.AF_INET6 if self.ip.version == 6 else socket.AF_INET
            raise ListenError(_why_not(family, (str(self.ip), self.port), address)) from None
        return f"teletensor://{socket.gethostname() if self.ip.is_unspecified else host}:{port}"


Listener = UnixListener | TcpListener


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        default=f"127.0.0.1:{DEFAULT_PORT}",
        metavar="ADDRESS",
        help="HOST:PORT or unix:PATH; port 0 takes a free one (default: %(default)s)",
    )


def from_flags(args: argparse.Namespace) -> Listener:
    where = parse(args.listen)
    if args.no_auth and not where.is_local:
        raise ListenError(
            f"--no-auth is refused off loopback: anyone who reaches {args.listen} could use it"
        )
    return where


def private(cleanup: contextlib.ExitStack) -> Listener:
    parent = tempfile.gettempdir()
    parent = parent if len(os.fsencode(parent)) <= _MAX_SOCKET_DIRECTORY else "/tmp"
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="teletensor-", dir=parent))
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


def _why_not(family: socket.AddressFamily, address: str | tuple[str, int], shown: str) -> str:
    """gRPC does not say why it could not bind, so the system is asked."""
    try:
        with socket.socket(family) as probe:
            probe.bind(address)
    except OSError as error:
        return f"cannot listen on {shown}: {error.strerror or error}"
    return f"cannot listen on {shown}"
