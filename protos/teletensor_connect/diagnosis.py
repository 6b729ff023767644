"""Why a channel did not connect. gRPC's own text says little, and differs between releases."""

import re

import grpc

from teletensor_connect import dialing
from teletensor_connect.addresses import Address
from teletensor_protocol.errors import Error, UnavailableError, quote

_PROBE_SECONDS = 1
_FAILED_CHECK = re.compile("SSL_ERROR_SSL|verification|not in peer certificate", re.IGNORECASE)


def distrust(error: grpc.RpcError, address: Address) -> Error | None:
    """Set if the call failed because what answers at the address is not to be trusted."""
    if not (address.tls and _is_unavailable(error) and _FAILED_CHECK.search(error.details() or "")):
        return None
    from teletensor_connect import trust

    try:
        trust.check_server(address, address.tls, _PROBE_SECONDS)
    except Error as problem:
        return problem if isinstance(problem, trust.CertificateError) else None
    return None


def explain(error: grpc.RpcError, address: Address) -> Error:
    """For a first call that did not reach the service."""
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return UnavailableError(f"the server at {address} is not a teletensor server")
    if address.is_tunnel:
        return UnavailableError(
            f"the server at {address} does not answer ({quote(address.details_of(error))})"
        )
    try:
        dialing.dial(address, _PROBE_SECONDS).close()
        if address.port is not None and _is_unavailable(error):
            _check_tls(address)
    except Error as problem:
        return problem
    if status := re.search(r"status: (50[234])", error.details() or ""):
        return UnavailableError(
            f"the proxy at {address} cannot reach its server (HTTP {status[1]}). Is "
            "`teletensor serve` running behind it?"
        )
    hint = ""
    if address.tls and "status: 400" in (error.details() or ""):  # as nginx answers
        hint = ". A proxy there may need a client certificate that it trusts (cert= and key=)"
    return UnavailableError(
        f"{address} accepts connections but does not speak gRPC, or does not answer "
        f"({quote(error.details())}){hint}"
    )


def _is_unavailable(error: grpc.RpcError) -> bool:
    return error.code() is grpc.StatusCode.UNAVAILABLE


def _check_tls(address: Address) -> None:
    from teletensor_connect import trust

    if address.tls:
        trust.check_server(address, address.tls, _PROBE_SECONDS)
        trust.check_welcome(address, address.tls, _PROBE_SECONDS)
    elif trust.speaks_tls(address, _PROBE_SECONDS):
        raise trust.CertificateError(
            f"the server at {address} speaks TLS, and this client spoke plain text: use the URL "
            "that the server printed, with its fingerprint, or give tls=True (tls=1 in a URL) if "
            "its certificate comes from an authority. Leave plaintext out"
        )
