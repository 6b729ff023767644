"""Reads a server's address."""

import ipaddress
import os
import re
import urllib.parse
from dataclasses import dataclass, field, replace
from typing import ClassVar

import grpc

from teletensor_protocol import DEFAULT_PORT
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote

CONNECT_SECONDS = 4
CONNECT_PAUSES = (0.15, 0.25)  # seconds, before trying again: the link may only have been cut
_SWITCHES = ("tls", "plaintext")
_FILES = ("ca", "cert", "key")
_PARAMETERS = ("token", "fingerprint", *_SWITCHES, *_FILES)
_MAX_SHOWN_NAME = 16  # a longer one may be a token that lost its "token="


@dataclass(frozen=True)
class Tls:
    """With neither `fingerprint` nor `ca`, the system's authorities are trusted."""

    fingerprint: str | None = None
    ca: str | None = None
    cert: str | None = None
    key: str | None = None


@dataclass(frozen=True)
class Address:
    """With no port, `host` is the path of a Unix socket. With no `tls`, it is plain text."""

    host: str
    port: int | None
    token: str | None = field(repr=False)
    tls: Tls | None = None
    is_tunnel: ClassVar[bool] = False  # if so, the socket is local but the server is not

    def __str__(self) -> str:
        return self.location

    @property
    def location(self) -> str:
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

    def details_of(self, error: grpc.RpcError) -> str:
        """gRPC's words for a failed call."""
        return error.details() or ""


def is_ssh(text: object) -> bool:
    """If so, it is for `ssh.destination.parse`."""
    return isinstance(text, str) and text.strip().lower().startswith("ssh://")


def parse(
    text: str, token: str | None, fallback_token: str | None = None, **keywords: object
) -> Address:
    """`token` wins over one in the URL, and that over `fallback_token`.

    `keywords` are the TLS options of `tt.connect`, and win over the URL's of the same name.
    """
    if not isinstance(text, str) or not isinstance(token, str | None):
        raise InvalidTypeError("an address and a token are strings")
    location, _, query = text.strip().partition("?")
    host, port = _read_location(location)
    options = _read_query(query) | _read_keywords(keywords)
    token = (token or options.get("token") or fallback_token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidValueError("a token holds only printable ASCII characters")
    address = Address(host, port, token or None)
    return replace(address, tls=_choose_tls(address, options))


def _read_location(location: str) -> tuple[str, int | None]:
    if location.startswith("unix:"):
        path = urllib.parse.unquote(location.removeprefix("unix:").removeprefix("//"))
        if not path:
            raise InvalidValueError("cannot read the address: unix: needs the path of a socket")
        return path, None
    # Parameters that lost their "?" must be neither ignored nor shown.
    shown = re.sub(r"([&#;=]).*", r"\1...", location, flags=re.DOTALL)
    try:
        url = urllib.parse.urlsplit(location if "://" in location else f"teletensor://{location}")
        is_bare = shown == location and url.path in ("", "/")
        if url.scheme == "teletensor" and url.hostname and is_bare:
            return url.hostname, DEFAULT_PORT if url.port is None else url.port
    except ValueError:
        pass
    raise InvalidValueError(
        f"cannot read the address {quote(shown)}: give HOST:PORT, unix:PATH, ssh://HOST, or the "
        "teletensor:// URL that the server printed"
    )


def _read_query(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for entry in filter(None, query.split("&")):
        name, equals, value = entry.partition("=")
        if name not in _PARAMETERS:
            shown = f" {quote(name)}" if equals and len(name) <= _MAX_SHOWN_NAME else ""
            raise InvalidValueError(
                f"the address has an unknown parameter{shown}: it may have {', '.join(_PARAMETERS)}"
            )
        if name in options:
            raise InvalidValueError(f"the address has the parameter {name} twice")
        if re.search(rf"\W({'|'.join(_PARAMETERS)})=", value):
            raise InvalidValueError(f"the address needs a & between {name} and the next parameter")
        if name in _SWITCHES and value.lower() not in ("1", "true"):
            raise InvalidValueError(f"write {name}=1 in the address, or leave it out")
        decode = urllib.parse.unquote_plus if name == "token" else urllib.parse.unquote
        options[name] = decode(value)
    return options


def _read_keywords(keywords: dict[str, object]) -> dict[str, str]:
    """As a URL would have them."""
    options: dict[str, str] = {}
    for name, value in keywords.items():
        if name in _SWITCHES and not isinstance(value, bool):
            raise InvalidTypeError(f"{name} is True or False, not {quote(value)}")
        if name in _SWITCHES:
            options |= {name: "1"} if value else {}
        elif isinstance(value, str) or (name in _FILES and isinstance(value, os.PathLike)):
            options[name] = os.fsdecode(value)
        elif value is not None:
            wanted = "the path of a file" if name in _FILES else "a string"
            raise InvalidTypeError(f"{name} is {wanted}, not a {type(value).__name__}")
    return options


def _choose_tls(address: Address, options: dict[str, str]) -> Tls | None:
    asking = next((name for name in options if name not in ("token", "plaintext")), None)
    if asking is None:
        return None if address.is_local or "plaintext" in options else Tls()
    if "plaintext" in options:
        raise InvalidValueError(f"plaintext contradicts {asking}, which asks for TLS: drop one")
    if address.port is None:
        raise InvalidValueError(f"{asking} asks for TLS, which a Unix socket does not have")
    if "key" in options and "cert" not in options:
        raise InvalidValueError("key needs cert, the client certificate that it belongs to")
    files = {name: _read_path(name, options[name]) for name in _FILES if name in options}
    pin = _read_fingerprint(options["fingerprint"]) if "fingerprint" in options else None
    return Tls(pin, **files)


def _read_path(name: str, text: str) -> str:
    if not text or "\0" in text or "-----" in text:  # which must not be shown, if it is a key
        raise InvalidValueError(f"{name} must be the path of a PEM file")
    return os.path.abspath(os.path.expanduser(text))


def _read_fingerprint(text: str) -> str:
    digits = text.strip().replace(":", "").lower()  # openssl writes AB:CD:...
    if not re.fullmatch("[0-9a-f]{64}", digits):
        fault = f"has {len(digits)} characters" if len(digits) != 64 else "has other characters"
        raise InvalidValueError(
            f"a fingerprint is 64 hexadecimal digits, and this one {fault}: copy the whole URL "
            "that the server printed"
        )
    return digits
