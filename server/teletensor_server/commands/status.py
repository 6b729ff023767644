"""Show a running server's users, contexts, memory, running ops and jobs."""

import argparse
import json
from typing import Any

from google.protobuf.message import Message

from teletensor_connect.formatting import show_size
from teletensor_protocol.v1.admin_pb2 import (
    ContextStatus,
    JobStatus,
    RunningOp,
    ServerStatus,
    UserStatus,
)
from teletensor_server.commands import _remote
from teletensor_server.commands._terminal import show, show_table
from teletensor_server.process.escaping import word
from teletensor_server.runtime.units import show_duration

EPILOG = f"""
examples:
  teletensor status "teletensor://gpu-box:7531?token=..."
  teletensor status ssh://gpu-box  your personal server there
  teletensor status --personal     the same, on that machine itself

{_remote.TOKEN_HELP}
"""

_MAX_NAME = 40  # a longer one could wrap, and pass for a row


def add_flags(parser: argparse.ArgumentParser) -> None:
    _remote.add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")


def run(args: argparse.Namespace) -> None:
    with _remote.connect(args) as server:
        status = server.status()
    if args.json:
        print(json.dumps(status, default=_plain, indent=2))
        return
    show(_summary(status))
    users = sorted(status.users, key=lambda user: user.name)
    for rows in (
        [_user_row(user) for user in users],
        [_context_row(user, context) for user in users for context in user.contexts],
        [_op_row(user, x, op) for user in users for x in user.contexts for op in x.running],
        [_job_row(user, x, job) for user in users for x in user.contexts for job in x.jobs],
    ):
        if rows:
            show()
            show_table(list(rows[0]), [list(row.values()) for row in rows])


def _plain(value: Any) -> Any:
    """protobuf's own JSON would have 64-bit numbers as strings."""
    if isinstance(value, Message):
        return {field.name: getattr(value, field.name) for field in value.DESCRIPTOR.fields}
    return list(value)


def _summary(status: ServerStatus) -> str:
    parts = [
        f"teletensor {status.version} ({status.backend}): {status.state}",
        f"up {show_duration(status.uptime_seconds)}",
        f"memory {show_size(status.memory_used)} of {show_size(status.memory_limit)}",
    ]
    if status.threads:
        parts.append(f"{status.busy_threads} of {status.threads} threads busy")
    if status.failed_logins:
        parts.append(f"failed log-ins: {status.failed_logins}")
    if status.failed_checkpoints:
        parts.append(f"failed checkpoints: {status.failed_checkpoints}")
    return ", ".join(parts)


def _user_row(user: UserStatus) -> dict[str, object]:
    return {
        "USER": word(user.name),
        "ROLE": "admin" if user.is_admin else "user",
        "MEMORY": show_size(user.memory_used),
        "LIMIT": show_size(user.memory_limit),
        "CONTEXTS": len(user.contexts),
        "HANDLES": user.handles,
        "QUEUED": user.queued_ops,
        "OPS": user.ops,
        "FAILED": user.failed_ops,
        "WORKED": show_duration(user.busy_seconds),
        "DISK": show_size(user.checkpoint_bytes),
        "SPILLED": show_size(user.spilled_bytes),
        "WORKER": (user.pid or "-") if user.is_current else f"{user.pid or ''}?",
    }


def _context_row(user: UserStatus, context: ContextStatus) -> dict[str, object]:
    return {
        "ID": word(context.id),
        "USER": word(user.name),
        "CONNECTED": f"{context.connected}/{context.clients}",
        "MEMORY": show_size(context.memory_used),
        "HANDLES": context.handles,
        "NAMES": context.names,
        "QUEUED": context.queued_ops,
        "BUSY": show_duration(context.busy_seconds) if context.busy_seconds else "-",
        "IDLE": show_duration(context.idle_seconds),
        # Last, since a right-to-left script would reorder the numbers after it.
        "NAME": _shown(context.name),
    }


def _op_row(user: UserStatus, context: ContextStatus, op: RunningOp) -> dict[str, object]:
    label = f"{op.op}, of the job {op.job}" if op.job else op.op
    age = show_duration(op.seconds)
    return {"ID": word(context.id), "USER": word(user.name), "AGE": age, "RUNNING": _shown(label)}


def _job_row(user: UserStatus, context: ContextStatus, job: JobStatus) -> dict[str, object]:
    return {
        "ID": word(context.id),
        "USER": word(user.name),
        "STATE": word(job.state),
        "STEPS": f"{job.steps_done}/{job.steps}",
        "JOB": _shown(job.name),
    }


def _shown(name: str) -> str:
    text = word(name) if name else "-"
    return text if len(text) <= _MAX_NAME else f"{text[:_MAX_NAME]}..."
