"""Reads an ssh:// address. No message repeats one that is refused, since it may hold a password."""

import ipaddress
import re
import urllib.parse
from dataclasses import dataclass

from teletensor_protocol.errors import InvalidValueError

_FORM = re.compile(
    r"(?:(?P<user>.*)@)?(?:\[(?P<ip>.*)\]|(?P<host>[^:]*))(?::(?P<port>[^:]*))?", re.DOTALL
)
# ssh hands a user and a host to a shell, as %r and %h in a ProxyCommand or a Match.
_PUNCTUATION = {"user": "_.+-@", "host": "_.+-", "zone": "_.-"}


@dataclass(frozen=True)
class Destination:
    """What is None is left to the user's ssh configuration."""

    user: str | None
    host: str
    port: int | None

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        host = f"[{self.host.replace('%', '%25')}]" if ":" in self.host else self.host
        return f"ssh://{user}{host}" + (f":{self.port}" if self.port else "")

    @property
    def arguments(self) -> list[str]:
        """For ssh, after its options."""
        user = ["-l", self.user] if self.user else []
        port = ["-p", str(self.port)] if self.port else []
        return [*user, *port, "--", self.host]


def parse(text: str, **options: object) -> Destination:
    """`options` are those of `tt.connect` for other addresses, and none may be set."""
    if given := next((name for name, x in options.items() if x not in (None, False)), None):
        raise InvalidValueError(
            f"an ssh:// address takes no {given}: ssh checks both ends, and encrypts the link"
        )
    location = text.strip().partition("://")[2].removesuffix("/")
    if ":" in location.rpartition("@")[0]:
        raise _refusal("it cannot hold a password. Use a key, or let ssh ask for it")
    if "?" in location or "#" in location:
        raise _refusal("it takes no parameters. Put ssh's options in ~/.ssh/config")
    if "/" in location:
        raise _refusal("it takes no path")
    parts = _FORM.fullmatch(location)
    if parts is None:
        raise _refusal("it has too many colons. An IPv6 address goes in brackets")
    user, ip, host, port = (x and urllib.parse.unquote(x) for x in parts.groups())
    return Destination(
        None if user is None else _checked("user", user),
        _checked("host", host) if ip is None else _read_ipv6(ip),
        None if port is None else _read_port(port),
    )


def _checked(part: str, text: str) -> str:
    if not text:
        raise _refusal(f"its {part} is empty")
    if text.startswith("-"):
        raise _refusal(f"its {part} starts with '-', as an option does")
    if not re.fullmatch(f"[A-Za-z0-9{re.escape(_PUNCTUATION[part])}]+", text):
        raise _refusal(
            f"its {part} may hold only ASCII letters, digits and {_PUNCTUATION[part]!r}. Give any "
            "other an alias in ~/.ssh/config"
        )
    return text


def _read_ipv6(text: str) -> str:
    ip, has_zone, zone = text.partition("%")
    try:
        ipaddress.IPv6Address(ip)
    except ValueError:
        raise _refusal("what is in brackets is no IPv6 address") from None
    return f"{ip}%{_checked('zone', zone)}" if has_zone else ip


def _read_port(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise _refusal("its port must be a number from 1 to 65535")
    return int(text)


def _refusal(problem: str) -> InvalidValueError:
    return InvalidValueError(f"cannot read the address as ssh://[USER@]HOST[:PORT]: {problem}")
