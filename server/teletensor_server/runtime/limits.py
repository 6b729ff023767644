"""The limits, each with its flag. docs/limits.md describes them."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from teletensor_protocol import MAX_MESSAGE_BYTES, functions, shapes
from teletensor_protocol.errors import LimitError
from teletensor_server.runtime import machine, units

_TEAM_SHARE = 0.9  # of the server's memory, so that one user cannot leave the others none
_MIN_MESSAGE_BYTES = 4 << 20  # the SDK's batches can reach 2 MiB
_WAYS_OUT = {
    "max_contexts": ". Those left behind count too: see `teletensor status` and `teletensor close`"
}


def _limit(parse: Callable[[str], int], meaning: str, default: Any, shown: str = "") -> Any:
    text = f"{meaning} (default: {shown or default})"
    metavar = "SIZE" if parse is units.size else "N"
    return field(metadata={"type": parse, "default": default, "help": text, "metavar": metavar})


@dataclass(frozen=True)
class Limits:
    memory_limit: int = _limit(
        units.size, "memory for all arrays", None, "80%% of the machine's or container's"
    )
    user_memory_limit: int = _limit(
        units.size, "memory for a user's arrays", None, "all of that; 90%% with a token file"
    )
    checkpoint_limit: int = _limit(
        units.size, "disk for a user's checkpoints", None, "twice a user's memory"
    )
    spill_limit: int = _limit(
        units.size,
        "disk for a user's arrays that do not fit in memory; 0 refuses them",
        None,
        "four times a user's memory",
    )
    max_contexts: int = _limit(units.count, "a user's clients, and named contexts", 2000)
    max_handles: int = _limit(units.count, "a user's arrays and names", 2_000_000)
    max_functions: int = _limit(units.count, "a user's functions", 50_000)
    max_function_nodes: int = _limit(units.count, "nodes in all of a user's functions", 1_000_000)
    max_call_depth: int = _limit(units.count, "how deep calls nest", functions.MAX_CALL_DEPTH)
    max_rank: int = _limit(units.count, "an array's dimensions", shapes.MAX_RANK)
    max_message_size: int = _limit(units.size, "one gRPC message", MAX_MESSAGE_BYTES, "128MiB")
    max_queued_ops: int = _limit(units.count, "a user's ops that wait to run", 1_000_000)
    max_queued_bytes: int = _limit(units.size, "a user's requests that wait to run", "1GiB")
    max_failed_logins: int = _limit(units.count, "wrong tokens a minute, from one address", 100)
    max_threads: int = _limit(
        units.count,
        "threads that run a user's work",
        max(32, 8 * (os.cpu_count() or 1)),
        "8 a core, and at least 32",
    )

    @classmethod
    def from_flags(cls, args: argparse.Namespace, *, is_team: bool) -> "Limits":
        """A ValueError stops the command."""
        given = {x.name: getattr(args, x.name) for x in fields(cls)}
        if given["memory_limit"] is None:
            given["memory_limit"] = machine.default_memory_limit()
        if given["user_memory_limit"] is None:
            share = _TEAM_SHARE if is_team else 1
            given["user_memory_limit"] = int(given["memory_limit"] * share)
        if given["checkpoint_limit"] is None:
            given["checkpoint_limit"] = 2 * given["user_memory_limit"]
        if given["spill_limit"] is None:
            given["spill_limit"] = min(4 * given["user_memory_limit"], 2**62)
        limits = cls(**given)
        if limits.user_memory_limit > limits.memory_limit:
            raise ValueError(
                f"--user-memory-limit is over --memory-limit, of {limits.memory_limit:,} bytes"
            )
        if limits.max_call_depth > functions.MAX_CALL_DEPTH:
            raise ValueError(f"--max-call-depth is at most {functions.MAX_CALL_DEPTH}")
        if limits.max_rank > shapes.MAX_RANK:
            raise ValueError(f"--max-rank is at most {shapes.MAX_RANK}, as in NumPy")
        if not _MIN_MESSAGE_BYTES <= limits.max_message_size < 2**31:
            raise ValueError("--max-message-size is from 4MiB to just under 2GiB")
        return limits

    def check(self, name: str, need: int, what: str) -> None:
        """Raises if `need` is over the limit of that name."""
        if need > getattr(self, name):
            raise self.refusal(name, need, what)

    def refusal(self, name: str, need: int, what: str) -> LimitError:
        limit = getattr(self, name)
        text = f"that needs {need:,} {what}, and the limit is {limit:,} ({_flag(name)})"
        return LimitError(text + _WAYS_OUT.get(name, ""))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits")
    for limit in fields(Limits):
        group.add_argument(_flag(limit.name), **limit.metadata)
