"""The first call to a server, and what a failed call means."""

import socket
import time

import grpc

from teletensor_protocol import PROTOCOL_VERSION, errors
from teletensor_protocol.addresses import Address
from teletensor_protocol.errors import AuthenticationError, Error, StateError, UnavailableError
from teletensor_protocol.v1 import service_pb2 as pb

SERVICE = "/teletensor.v1.Teletensor"
_TIMEOUT_SECONDS = 4
_PROBE_SECONDS = 1
_PAUSES = (0.15, 0.25)  # seconds, before trying again: the link may only have been cut


def create_context(channel: grpc.Channel, address: Address, name: str) -> pb.CreateContextResponse:
    call = channel.unary_unary(
        f"{SERVICE}/CreateContext",
        pb.CreateContextRequest.SerializeToString,
        pb.CreateContextResponse.FromString,
    )
    request = pb.CreateContextRequest(protocol_version=PROTOCOL_VERSION, name=name)
    for pause in (*_PAUSES, None):
        try:
            welcome: pb.CreateContextResponse = call(request, _TIMEOUT_SECONDS, address.metadata)
            break
        except grpc.RpcError as error:
            refusal = verdict(error, address)
            if refusal or pause is None or error.code() is not grpc.StatusCode.UNAVAILABLE:
                raise refusal or _diagnose(error, address) from None
            time.sleep(pause)
    if welcome.protocol_version > PROTOCOL_VERSION:
        raise StateError(
            f"the protocol version {welcome.protocol_version} of the server at {address} is too "
            f"new: this client speaks up to {PROTOCOL_VERSION}. Upgrade teletensor here"
        )
    return welcome


def verdict(error: grpc.RpcError, address: Address) -> Error | None:
    """The server's own refusal, or None if the transport failed and a retry might work."""
    if error.code() is grpc.StatusCode.UNAUTHENTICATED:
        problem = "refused the token" if address.token else "needs a token"
        return AuthenticationError(
            f"the server at {address} {problem}: use the URL that it printed when it last started"
        )
    metadata = error.trailing_metadata() or ()
    kind = next((str(x.value) for x in metadata if x.key == errors.KIND_METADATA_KEY), None)
    if kind is None or kind == UnavailableError.kind:
        return None
    return errors.of_kind(kind, error.details() or "")


def _diagnose(error: grpc.RpcError, address: Address) -> Error:
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return UnavailableError(f"the server at {address} is not a teletensor server")
    # gRPC's text for a closed port and for a web server differs from release to release.
    try:
        if address.port is None:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(address.host)
        else:
            socket.create_connection((address.host, address.port), _PROBE_SECONDS).close()
    except (OSError, UnicodeError) as cause:
        return UnavailableError(
            f"cannot connect to {address}: {cause}. Is `teletensor serve` running there?"
        )
    return UnavailableError(
        f"{address} accepts connections but does not speak gRPC, or does not answer "
        f"({errors.quote(error.details())})"
    )
