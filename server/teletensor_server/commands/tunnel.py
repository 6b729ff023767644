"""The far end of an ssh:// address, which tt.connect() runs through ssh. You need not run it.

It reports on your personal server in one line, with its token, and then joins standard input and
output to that server.
"""

import argparse
import contextlib
import os
import socket
import typing
from pathlib import Path

from teletensor_connect.ssh import dialogue, relay
from teletensor_connect.ssh.dialogue import Report
from teletensor_server.process.personal import PersonalServer

EPILOG = """
example:
  teletensor tunnel start  what tt.connect("ssh://HOST") runs on HOST
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=typing.get_args(dialogue.Action),
        help="start a server if none is running, only join one that is, or stop it",
    )


def run(args: argparse.Namespace) -> None:
    """It always exits with 0, or the client's script would try another installation."""
    if os.isatty(1):
        raise ValueError('this is for ssh to run: in Python, call tt.connect("ssh://HOST")')
    try:
        report, connection = _act(args.action)
    except ValueError as error:
        report, connection = Report(dialogue.FAILED, {"problem": str(error)}), None
    with contextlib.suppress(BrokenPipeError):  # the client has stopped waiting
        _write(memoryview(report.encode()))
    if connection is not None:
        relay.until_one_ends(
            (lambda buffer: os.readv(0, [buffer]), connection.sendall),
            (connection.recv_into, _write),
        )


def _act(action: dialogue.Action) -> tuple[Report, socket.socket | None]:
    server = PersonalServer()
    fields = {"machine": server.machine, "log": str(server.log)}
    if action == "stop":
        return Report(dialogue.STOPPED if server.stop() else dialogue.NO_SERVER, fields), None
    found = server.connect(may_start=action == "start")
    if found is None:
        return Report(dialogue.NO_SERVER, fields), None
    endpoint, connection = found
    fields |= {"home": str(Path.home()), "token": endpoint.token}
    return Report(dialogue.READY, fields), connection


def _write(data: memoryview) -> None:
    while data:
        data = data[os.write(1, data) :]
