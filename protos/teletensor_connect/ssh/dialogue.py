"""The command that ssh runs on the other machine, and the reports that come back from it.

A report is a line of `PREFIX`, a kind, and perhaps JSON. Other lines are the log-in's own, and are
skipped. The two ends can be different releases, so actions, kinds and fields are only added.
"""

import json
from typing import Any, Literal, NamedTuple

PREFIX = "teletensor-ssh"
Action = Literal["start", "join", "stop"]

# From the script.
LOGGED_IN = "logged-in"
NOT_INSTALLED = "not-installed"
# From `teletensor tunnel`. After READY, all bytes in both directions are gRPC's.
READY = "ready"  # machine, log, home, token
NO_SERVER = "no-server"  # machine, log
STOPPED = "stopped"  # machine, log
FAILED = "failed"  # problem

# The user's shell may be csh or fish, so this has no backslash, "!" or single quote. `teletensor
# tunnel` exits with 0 whatever it reports. csh takes no -c after -l, so a login shell gets its
# command as input.
_SCRIPT = f"""
say() {{ echo; echo {PREFIX} "$1"; }};
try() {{
    command -v "$1" >/dev/null || return;
    "$@" tunnel "$action";
    case $? in 1|126|127) ;; *) exit;; esac;
}};
action=$0; say {LOGGED_IN}; cd /;
try teletensor; try "$HOME/.local/bin/teletensor"; try python3 -m teletensor_server;
PATH=$(echo "echo; env" | (cd; "${{SHELL:-sh}}" -l) 2>/dev/null | sed -n "/^PATH=/{{s///p;q;}}");
try teletensor; try python3 -m teletensor_server;
say {NOT_INSTALLED}
"""


class Report(NamedTuple):
    kind: str
    fields: dict[str, Any]

    def encode(self) -> bytes:
        """It starts a line of its own, since a log-in's output may not end its last."""
        return f"\n{PREFIX} {self.kind} {json.dumps(self.fields)}\n".encode()


def command(action: Action) -> str:
    return f"exec /bin/sh -c '{' '.join(_SCRIPT.split())}' {action}"


def read(line: bytes) -> Report | None:
    try:
        prefix, kind, *fields = line.decode().split(maxsplit=2)
        return Report(kind, json.loads(fields[0]) if fields else {}) if prefix == PREFIX else None
    except ValueError:
        return None
