"""Reads a server's address, and opens a channel to it."""

import ipaddress
import urllib.parse
from dataclasses import dataclass, field

import grpc

from teletensor_protocol import DEFAULT_PORT
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote


@dataclass(frozen=True)
class Address:
    """With no port, `host` is the path of a Unix socket."""

    host: str
    port: int | None
    token: str | None = field(repr=False)

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{urllib.parse.quote(self.host)}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        try:
            return self.port is None or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open_channel(self) -> grpc.Channel:
        options = {
            "grpc.max_receive_message_length": -1,
            "grpc.use_local_subchannel_pool": 1,  # contexts share no connection, and no back-off
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1000,
            "grpc.enable_retries": 0,  # batches are replayed here, and gRPC need keep no copies
            "grpc.enable_channelz": 0,
            "grpc.enable_http_proxy": int(not self.is_local),
        }
        target = str(self) if self.port is None else f"dns:///{self}"
        return grpc.insecure_channel(target, list(options.items()))


def parse(text: str, token: str | None, fallback_token: str | None = None) -> Address:
    """`token` wins over one in the URL, and that over `fallback_token`."""
    if not isinstance(text, str) or not isinstance(token, str | None):
        raise InvalidTypeError("an address and a token are strings")
    location, _, query = text.strip().partition("?")
    token = token or urllib.parse.parse_qs(query).get("token", [fallback_token or ""])[0]
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidValueError("a token holds only printable ASCII characters")
    if location.startswith("unix:"):
        path = urllib.parse.unquote(location.removeprefix("unix:").removeprefix("//"))
        if not path:
            raise InvalidValueError("cannot read the address: unix: needs the path of a socket")
        return Address(path, None, token or None)
    try:
        url = urllib.parse.urlsplit(location if "://" in location else f"teletensor://{location}")
        if url.scheme == "teletensor" and url.hostname and url.path in ("", "/"):
            return Address(
                url.hostname, DEFAULT_PORT if url.port is None else url.port, token or None
            )
    except ValueError:
        pass
    raise InvalidValueError(
        f"cannot read the address {quote(location)}: give HOST:PORT, unix:PATH, or the "
        "teletensor:// URL that the server printed"
    )
