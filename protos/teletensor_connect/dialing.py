"""Opens a bare socket along the route that gRPC takes, through an HTTP proxy if there is one."""

import base64
import contextlib
import ipaddress
import os
import socket
import urllib.parse

from teletensor_connect.addresses import Address
from teletensor_protocol.errors import UnavailableError, quote

_PROXY_PORT = 443  # gRPC's default


def proxy_for(address: Address) -> str | None:
    """By gRPC's rules, except that loopback never goes through one."""
    proxy = _first_set("grpc_proxy", "https_proxy", "http_proxy")
    if address.is_local or not proxy.startswith("http://"):
        return None
    exempt = _first_set("no_grpc_proxy", "no_proxy").lower().replace(",", " ").split()
    return None if any(_includes(entry, address.host) for entry in exempt) else proxy


def dial(address: Address, seconds: float) -> socket.socket:
    proxy = proxy_for(address)
    try:
        if address.port is None:
            return _dial_unix(address.host, seconds)
        if proxy:
            return _tunnel(proxy, address.host, address.port, seconds)
        return socket.create_connection((address.host, address.port), seconds)
    except (OSError, ValueError) as cause:
        route = " through the HTTP proxy (no_proxy exempts a host)" if proxy else ""
        raise UnavailableError(
            f"cannot connect to {address}{route}: {cause}. Is `teletensor serve` running there?"
        ) from None


def _first_set(*variables: str) -> str:
    return next((os.environ[name] for name in variables if name in os.environ), "")


def _includes(entry: str, host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('.')}")


def _dial_unix(path: str, seconds: float) -> socket.socket:
    with contextlib.ExitStack() as undo:
        connection = undo.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(seconds)
        connection.connect(path)
        undo.pop_all()
    return connection


def _tunnel(proxy: str, host: str, port: int, seconds: float) -> socket.socket:
    import http.client  # slow to import, and seldom needed

    url = urllib.parse.urlsplit(proxy)
    login = urllib.parse.unquote_to_bytes(url.netloc.rpartition("@")[0])
    headers = {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"} if login else {}
    try:
        client = http.client.HTTPConnection(url.hostname or "", url.port or _PROXY_PORT, seconds)
        with contextlib.closing(client):
            client.set_tunnel(host, port, headers)
            client.connect()
            connection: socket.socket = client.sock.dup()
    except http.client.HTTPException as error:
        raise OSError(f"it does not answer in HTTP ({quote(str(error))})") from None
    return connection
