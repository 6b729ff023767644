"""Cancel all that a context's clients have queued. They stay, with what is computed already."""

import argparse

from teletensor_protocol.v1.admin_pb2 import ContextRequest
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server.commands import _remote, _terminal

EPILOG = f"""
examples:
  teletensor cancel 440a39ae                      by its id
  teletensor cancel default/survey ssh://gpu-box  by its user and name

{_remote.TOKEN_HELP}
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    _remote.add_context_flags(parser)


def run(args: argparse.Namespace) -> None:
    with _remote.connect(args) as server:
        context, title = server.find(args.context)
        server.call("CancelContext", ContextRequest(id=context.id), Empty)
    _terminal.show(f"cancelled the work of {title}")
