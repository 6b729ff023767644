"""The first call to a server, and what a failed call means."""

import contextlib
import time
from typing import Any

import grpc

from teletensor._transport import patience
from teletensor_connect import diagnosis
from teletensor_connect.addresses import CONNECT_PAUSES, CONNECT_SECONDS, Address
from teletensor_protocol import PROTOCOL_VERSION, errors
from teletensor_protocol.errors import AuthenticationError, Error, StateError, UnavailableError
from teletensor_protocol.v1 import service_pb2 as pb

SERVICE = "/teletensor.v1.Teletensor"


def create_context(channel: grpc.Channel, address: Address, name: str) -> pb.CreateContextResponse:
    call = channel.unary_unary(
        f"{SERVICE}/CreateContext",
        pb.CreateContextRequest.SerializeToString,
        pb.CreateContextResponse.FromString,
    )
    request = pb.CreateContextRequest(protocol_version=PROTOCOL_VERSION, name=name)
    pauses, deadline = iter(CONNECT_PAUSES), time.monotonic() + patience.default()
    while True:
        try:
            welcome: pb.CreateContextResponse = call(request, CONNECT_SECONDS, address.metadata)
            break
        except grpc.RpcError as error:
            refusal = verdict(error, address)
            if isinstance(refusal, StateError) and "is too new" in str(refusal):
                raise StateError(f"at {address}, {refusal}, {_restarting(address)}") from None
            if not refusal and error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
                if time.monotonic() > deadline:  # as while the user's worker is starting
                    raise UnavailableError(
                        f"the server at {address} is busy: {error.details()}"
                    ) from None
                time.sleep(CONNECT_PAUSES[0])
                continue
            pause = next(pauses, None)
            if refusal or pause is None or error.code() is not grpc.StatusCode.UNAVAILABLE:
                raise refusal or diagnosis.explain(error, address) from None
            time.sleep(pause)
    if welcome.protocol_version != PROTOCOL_VERSION:
        is_older = welcome.protocol_version < PROTOCOL_VERSION
        raise StateError(
            f"the protocol version {welcome.protocol_version} of the server at {address} is too "
            f"{'old' if is_older else 'new'}: this client speaks {PROTOCOL_VERSION}. Upgrade "
            f"teletensor {f'there, {_restarting(address)}' if is_older else 'here'}"
        )
    return welcome


def _restarting(address: Address) -> str:
    """A personal server outlives an upgrade unnoticed, since its user never started it."""
    return f"and run `teletensor stop {address}`" if address.is_tunnel else "and restart it"


def ping(channel: grpc.Channel, address: Address, seconds: float) -> None:
    """Makes a round trip, so that a connection which has just ended is known to have."""
    with contextlib.suppress(grpc.RpcError, ValueError):  # gRPC's word for a closed channel
        call: Any = channel.unary_unary(f"{SERVICE}/ListContexts")
        call(b"", seconds, address.metadata)


def verdict(error: grpc.RpcError, address: Address) -> Error | None:
    """Either end's refusal, or None if the transport failed and a retry might work."""
    if error.code() is grpc.StatusCode.UNAUTHENTICATED:
        problem = "refused the token" if address.token else "needs a token"
        advice = refusal_in(error) or (
            "use the one from its operator, or the URL that it printed when it last started"
        )
        return AuthenticationError(f"the server at {address} {problem}: {advice}")
    return refusal_in(error) or diagnosis.distrust(error, address)


def refusal_in(error: grpc.RpcError) -> Error | None:
    metadata = error.trailing_metadata() or ()
    kind = next((str(x.value) for x in metadata if x.key == errors.KIND_METADATA_KEY), None)
    if kind is None or kind == UnavailableError.kind:
        return None
    return errors.of_kind(kind, error.details() or "")
