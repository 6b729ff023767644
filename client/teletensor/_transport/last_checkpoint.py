"""The checkpoint that a client asks for as it leaves."""

import time
from typing import Any

import grpc

from teletensor._transport import handshake
from teletensor._transport.link import RETRY_SECONDS, Link
from teletensor_protocol.errors import UnavailableError
from teletensor_protocol.v1 import service_pb2 as pb


def request(link: Link) -> None:
    """A loop of its own: a `RetryingCall` needs a thread, and some Pythons start none at exit."""
    message = pb.CheckpointRequest(attachment=link.welcome.attachment).SerializeToString()
    deadline = 0.0
    while not deadline or time.monotonic() < deadline:
        link.outbox.raise_if_failed()
        try:
            call: Any = link.channel.unary_unary(f"{handshake.SERVICE}/Checkpoint")
            call(message, metadata=link.address.metadata)
            return
        except grpc.RpcError as error:
            if refusal := handshake.verdict(error, link.address):
                raise refusal from None
        except ValueError:  # gRPC's word for a channel that is closed, as when it is replaced
            pass
        deadline = deadline or time.monotonic() + link.outbox.patience
        time.sleep(RETRY_SECONDS)
    raise UnavailableError(f"lost the connection to {link.description}")
