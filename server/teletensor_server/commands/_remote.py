"""Calls a running server, and says in one line why a call failed."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

import grpc

from teletensor_connect import diagnosis
from teletensor_connect.addresses import Address
from teletensor_connect.channels import ChannelFactory
from teletensor_protocol import errors
from teletensor_protocol.errors import quote
from teletensor_protocol.v1.admin_pb2 import ContextStatus, ServerStatus
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server.commands import _address
from teletensor_server.runtime import units

SERVICE = "teletensor.v1.Teletensor"
TOKEN_HELP = (
    "The token comes from the URL or $TELETENSOR_TOKEN, and ssh:// needs none. Only an "
    "administrator's reaches other users' contexts."
)


class CallError(ValueError):
    pass


def add_flags(parser: argparse.ArgumentParser) -> None:
    _address.add_flags(parser)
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
            problem, token = self._explain(error), self.address.token
            if token and token in (error.details() or ""):  # a proxy may repeat what it was sent
                problem = problem.replace(token, "...")
            raise CallError(problem) from None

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
        server = f"the server at {self.address}"
        is_its_own = any(x.key == errors.KIND_METADATA_KEY for x in error.trailing_metadata() or ())
        match error.code():
            case grpc.StatusCode.UNAUTHENTICATED if self.address.token:
                return f"{server} refused the token"
            case grpc.StatusCode.UNAUTHENTICATED:
                return f"{server} needs a token: set TELETENSOR_TOKEN, or give a URL with one"
            case grpc.StatusCode.UNIMPLEMENTED:
                return f"{server} is not a teletensor server"
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return f"{server} did not answer within {self._timeout:g} s (--timeout)"
            case grpc.StatusCode.UNAVAILABLE if not is_its_own:
                return str(diagnosis.explain(error, self.address))
        return f"{server} answered {error.code().name}: {error.details()}"


@contextlib.contextmanager
def connect(args: argparse.Namespace) -> Iterator[Remote]:
    with contextlib.ExitStack() as cleanup:
        try:
            address = _address.find(args, cleanup)
            channel = cleanup.enter_context(ChannelFactory(address).open())
        except errors.Error as error:
            raise CallError(str(error)) from None
        yield Remote(address, channel, args.timeout)
