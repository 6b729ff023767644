"""A client's side of TLS: which certificate gRPC may accept, and why it accepted none.

gRPC has no hook for checking a certificate. So a pinned one is first fetched over a connection
that carries nothing, compared with the fingerprint, and then made the channel's only root.
"""

import os
import ssl
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
from cryptography import x509

from teletensor_connect import dialing, pem
from teletensor_connect.addresses import CONNECT_PAUSES, CONNECT_SECONDS, Address, Tls
from teletensor_protocol.errors import Error, InvalidValueError, UnavailableError

_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
# What OpenSSL makes of an answer in plain text, from release to release.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class CertificateError(Error, ConnectionError):
    """Something answers, but the two ends do not accept each other."""

    code = grpc.StatusCode.UNAUTHENTICATED


@dataclass(frozen=True)
class Credentials:
    for_grpc: grpc.ChannelCredentials
    server_name: str | None  # what to look for in the certificate, if not the address's host


def credentials(address: Address, tls: Tls) -> Credentials:
    own = pem.read_identity(Path(tls.cert), Path(tls.key or tls.cert)) if tls.cert else None
    if tls.fingerprint:
        pinned = _fetch_pinned(address, tls)
        roots: bytes | None = pem.encode(pinned)
        name = _name_to_expect(pinned, address)
    else:
        roots, name = _roots(tls), None
    key, chain = (own.key, own.chain) if own else (None, None)
    return Credentials(grpc.ssl_channel_credentials(roots, key, chain), name)


def check_server(address: Address, tls: Tls, seconds: float) -> x509.Certificate:
    """Returns the certificate of whatever answers at the address, if it is to be trusted."""
    with _shake_hands(address, _context(tls), seconds) as connection:
        try:
            shown = x509.load_der_x509_certificate(connection.getpeercert(True) or b"")
        except pem.UNREADABLE:
            raise CertificateError(f"cannot read the certificate of {address}") from None
    fingerprint = pem.fingerprint_of(shown)
    if tls.fingerprint and fingerprint != tls.fingerprint:
        raise CertificateError(
            f"the certificate of {address} does not match the fingerprint (it has "
            f"{fingerprint}, not {tls.fingerprint}), so it "
            "was sent no token. Another server answers there, or this one has a new certificate: "
            "get the URL that it printed from whoever runs it"
        )
    if problem := pem.date_problem_of(shown):
        raise CertificateError(f"the certificate of {address} {problem}, by this machine's clock")
    if tls.ca or not tls.fingerprint:
        _verify(address, tls, seconds)
    return shown


def check_welcome(address: Address, tls: Tls, seconds: float) -> None:
    """A gRPC server refuses a client's certificate by hanging up after the handshake."""
    with _shake_hands(address, _context(tls), seconds) as connection:
        try:
            connection.sendall(_HTTP2_GREETING)
            if connection.recv(1):
                return
        except TimeoutError:
            return
        except OSError:
            pass
    if tls.cert:
        raise CertificateError(
            f"the server at {address} hung up on the client certificate in {tls.cert!r}: it "
            "must come from an authority that the server trusts (--tls-client-ca)"
        )
    raise CertificateError(
        f"the server at {address} hung up after the TLS handshake, as it does when it needs a "
        "client certificate: give cert=PATH and key=PATH"
    )


def speaks_tls(address: Address, seconds: float) -> bool:
    try:
        _shake_hands(address, _context(Tls()), seconds).close()
    except Error:
        return False
    return True


def _fetch_pinned(address: Address, tls: Tls) -> x509.Certificate:
    deadline = time.monotonic() + CONNECT_SECONDS
    for pause in CONNECT_PAUSES:
        try:
            return check_server(address, tls, CONNECT_SECONDS)
        except UnavailableError:
            if time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
    return check_server(address, tls, CONNECT_SECONDS)


def _name_to_expect(pinned: x509.Certificate, address: Address) -> str | None:
    """gRPC insists on checking a name, though the fingerprint leaves nothing to check."""
    if pem.covers(pinned, address.host):
        return None
    for name in pem.names_in(pinned):
        return f"[{name}]" if ":" in name else name.replace("*", "any")
    raise CertificateError(
        f"the certificate of {address} names no host, and gRPC needs one: give it a subjectAltName"
    )


def _roots(tls: Tls) -> bytes | None:
    """None stands for the list that comes with gRPC."""
    if tls.ca:
        return pem.read_authorities(Path(tls.ca))
    files = {ssl.get_default_verify_paths().cafile, os.getenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")}
    return b"\n".join(Path(x).read_bytes() for x in files if x and os.path.isfile(x)) or None


def _verify(address: Address, tls: Tls, seconds: float) -> None:
    context = _context(tls)
    context.check_hostname = True
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as gRPC has it
    if roots := _roots(tls):
        context.load_verify_locations(cadata=roots.decode("ascii", "ignore"))
    else:
        context.load_default_certs()
    _shake_hands(address, context, seconds).close()


def _context(tls: Tls) -> ssl.SSLContext:
    """It accepts any certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if tls.cert:
        try:
            context.load_cert_chain(tls.cert, tls.key, password="")  # else OpenSSL may prompt
        except OSError as error:
            raise InvalidValueError(
                f"cannot use the client certificate in {tls.cert!r}: {error}"
            ) from None
    return context


def _shake_hands(address: Address, context: ssl.SSLContext, seconds: float) -> ssl.SSLSocket:
    with dialing.dial(address, seconds) as connection:
        try:
            return context.wrap_socket(connection, server_hostname=address.host)
        except ssl.SSLCertVerificationError as error:
            raise CertificateError(
                f"the certificate of {address} is not trusted ({error.verify_message}), so it was "
                "sent no token. If the server made its own, use the URL that it printed, with "
                "its fingerprint. Otherwise use a host name that the certificate has, and give "
                "its authority as ca=PATH"
            ) from None
        except (OSError, ValueError) as error:
            if isinstance(error, ssl.SSLError) and error.reason in _NOT_TLS:
                raise CertificateError(
                    f"{address} does not speak TLS, so it was sent no token. If it is a server "
                    "with --plaintext, or on loopback without --tls, and you trust the network, "
                    "give plaintext=True (plaintext=1 in a URL) and no TLS option"
                ) from None
            raise UnavailableError(
                f"{address} accepts connections but does not answer in TLS ({error})"
            ) from None
