"""End a context's clients, and free their arrays. A named context keeps its named values."""

import argparse

from teletensor_protocol.v1.admin_pb2 import ContextRequest
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server.commands import _remote, _terminal

EPILOG = f"""
examples:
  teletensor close 440a39ae               frees what a lost client holds
  teletensor close alice/survey --delete  removes a named context

{_remote.TOKEN_HELP}
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    _remote.add_context_flags(parser)
    parser.add_argument(
        "--delete",
        action="store_true",
        help="also delete its named values, functions and checkpoint, for good",
    )


def run(args: argparse.Namespace) -> None:
    with _remote.connect(args) as server:
        context, title = server.find(args.context)
        server.call("EndContext", ContextRequest(id=context.id, delete=args.delete), Empty)
    _terminal.show(f"{'deleted' if args.delete else 'closed'} {title}")
