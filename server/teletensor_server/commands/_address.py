"""Which server a command is for, and the certificate to expect of one on this machine."""

import argparse
import contextlib
import functools
import os
from pathlib import Path

from teletensor_connect import addresses
from teletensor_connect.addresses import Address
from teletensor_connect.ssh import destination
from teletensor_connect.ssh.tunnel import Tunnel
from teletensor_server.gateway import listener
from teletensor_server.process.personal import PersonalServer
from teletensor_server.storage import home


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "address",
        nargs="?",
        metavar="ADDRESS",
        help="the server's URL, HOST:PORT, unix:PATH or ssh://HOST (default: $TELETENSOR_ADDRESS, "
        "or else where the settings make a server on this machine listen)",
    )
    group = parser.add_argument_group("reaching the server")
    group.add_argument(
        "--personal",
        action="store_true",
        help="in place of ADDRESS, the server that ssh:// has started for you on this machine",
    )
    home.add_flags(group)
    group.add_argument(
        "--cert", metavar="FILE", help="a client certificate, for a server with --tls-client-ca"
    )
    group.add_argument("--key", metavar="FILE", help="its key (default: in the same file)")


def find(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> Address:
    if args.personal:
        return _personal(args)
    given = args.address or os.environ.get("TELETENSOR_ADDRESS", "").strip()
    if addresses.is_ssh(given):
        tunnel = Tunnel(destination.parse(given, cert=args.cert, key=args.key))
        return cleanup.enter_context(contextlib.closing(tunnel)).open("join")
    parse = functools.partial(
        addresses.parse,
        given or _listening_at(args.listen),
        None,
        os.environ.get("TELETENSOR_TOKEN"),
        plaintext=not given and args.plaintext,
    )
    address = parse()
    is_here = not given or (address.is_local and address.tls is None)
    may_have_tls = address.port is not None and (given or not args.plaintext)
    fingerprint = _own_fingerprint(args, address) if is_here and may_have_tls else None
    return parse(fingerprint=fingerprint, cert=args.cert, key=args.key)


def _personal(args: argparse.Namespace) -> Address:
    if args.address:
        raise ValueError("--personal stands for the address: give one of the two")
    endpoint = PersonalServer().find()
    if endpoint is None:
        raise ValueError(
            'no personal server is running on this machine: tt.connect("ssh://...") starts one'
        )
    return Address(endpoint.socket, None, endpoint.token)


def _listening_at(listen: str) -> str:
    where = listener.parse(listen)
    if isinstance(where, listener.UnixListener):
        return str(Address(where.path, None, None))
    if not where.port:
        raise ValueError(f"the server listens on {listen!r}, a free port: give its address")
    loopback = "::1" if where.ip.version == 6 else "127.0.0.1"
    return str(Address(loopback if where.ip.is_unspecified else str(where.ip), where.port, None))


def _own_fingerprint(args: argparse.Namespace, address: Address) -> str | None:
    file = Path(os.path.expanduser(args.tls_cert or home.folder(args) / "tls/certificate.pem"))
    if not (args.tls_cert or os.path.exists(file)):
        return None
    from cryptography import x509  # slow to import

    from teletensor_connect import pem, trust

    # A server may have been given flags that the settings do not show, so it is asked.
    is_certain = args.tls or args.tls_cert or not address.is_local
    if not (is_certain or trust.speaks_tls(address, args.timeout)):
        return None
    return pem.fingerprint_of(x509.load_pem_x509_certificate(pem.read_authorities(file)))
