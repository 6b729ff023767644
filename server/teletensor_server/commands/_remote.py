"""Finds a running server, calls it, and says in one line why a call failed."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import Any

import grpc

from teletensor_protocol import addresses, errors
from teletensor_protocol.addresses import Address
from teletensor_protocol.errors import quote
from teletensor_protocol.v1.admin_pb2 import ContextStatus, ServerStatus
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server import listener, units

SERVICE = "teletensor.v1.Teletensor"


class CallError(ValueError):
    pass


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "address",
        nargs="?",
        metavar="ADDRESS",
        help="HOST:PORT, unix:PATH or the server's URL (default: $TELETENSOR_ADDRESS, or else "
        "where the settings make a server on this machine listen)",
    )
    parser.add_argument(
        "--timeout",
        type=units.duration,
        default="5s",
        metavar="TIME",
        help="how long to wait for an answer (default: %(default)s)",
    )


def add_context_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "context", metavar="ID", help="a context's id in `teletensor status`, or USER/NAME"
    )
    add_flags(parser)
    parser.epilog = (
        "The token comes from the URL or $TELETENSOR_TOKEN. Only an administrator's reaches other "
        "users' contexts."
    )


class Remote:
    def __init__(self, address: Address, channel: grpc.Channel, timeout: float) -> None:
        self.address = address
        self._channel = channel
        self._timeout = timeout

    def call(self, method: str, request: Any, reply_type: Any, service: str = SERVICE) -> Any:
        call = self._channel.unary_unary(
            f"/{service}/{method}", type(request).SerializeToString, reply_type.FromString
        )
        metadata = self.address.metadata if service == SERVICE else ()
        try:
            return call(request, self._timeout, metadata)
        except grpc.RpcError as error:
            raise CallError(self._explain(error)) from None

    def status(self) -> ServerStatus:
        status: ServerStatus = self.call("GetStatus", Empty(), ServerStatus)
        return status

    def find(self, wanted: str) -> tuple[ContextStatus, str]:
        """The context with that id or USER/NAME, and how to speak of it."""
        for user in self.status().users:
            for context in user.contexts:
                full_name = f"{user.name}/{context.name}"
                if wanted == context.id or (context.name and wanted == full_name):
                    private = f"{user.name}'s private context {context.id}"
                    return context, quote(full_name) if context.name else private
        raise CallError(
            f"this token sees no context {quote(wanted)} at {self.address}: give an id from "
            "`teletensor status`, or USER/NAME"
        )

    def _explain(self, error: grpc.RpcError) -> str:
        server, details = f"the server at {self.address}", error.details() or ""
        if self.address.token:
            details = details.replace(self.address.token, "...")
        is_its_own = any(x.key == errors.KIND_METADATA_KEY for x in error.trailing_metadata() or ())
        match error.code():
            case grpc.StatusCode.UNAUTHENTICATED if self.address.token:
                return f"{server} refused the token"
            case grpc.StatusCode.UNAUTHENTICATED:
                return f"{server} needs a token: set TELETENSOR_TOKEN, or give a URL with one"
            case grpc.StatusCode.UNIMPLEMENTED:
                return f"{server} is not a teletensor server, or is too old for this command"
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return f"{server} did not answer within {self._timeout:g} s (--timeout)"
            case grpc.StatusCode.UNAVAILABLE if not is_its_own:
                return f"cannot reach a teletensor server at {self.address}: {details}"
        return f"{server} answered {error.code().name}: {details}"


@contextlib.contextmanager
def connect(args: argparse.Namespace) -> Iterator[Remote]:
    text = args.address or os.environ.get("TELETENSOR_ADDRESS", "").strip() or _own_url(args)
    address = addresses.parse(text, None, os.environ.get("TELETENSOR_TOKEN"))
    with address.open_channel() as channel:
        yield Remote(address, channel, args.timeout)


def _own_url(args: argparse.Namespace) -> str:
    """Where a server with these settings is, seen from its own machine."""
    where = listener.parse(args.listen)
    if isinstance(where, listener.UnixListener):
        return str(Address(where.path, None, None))
    if not where.port:
        raise CallError(f"the server listens on {args.listen!r}, a free port: give its address")
    loopback = "::1" if where.ip.version == 6 else "127.0.0.1"
    return str(Address(loopback if where.ip.is_unspecified else str(where.ip), where.port, None))
