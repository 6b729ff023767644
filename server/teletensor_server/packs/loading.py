"""Makes ops of what an entry point names."""

import dataclasses
import functools
import inspect
import logging
import os
import random
import subprocess
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from teletensor_server.packs.declaring import PackOp
from teletensor_server.runtime import children

_IMPORT_SECONDS = 120
_SURVIVED = 77
_TRIAL = f"""
import os, signal, sys
signal.alarm({_IMPORT_SECONDS})
sys.path[:] = sys.argv[2:]
try:
    __import__(sys.argv[1])
finally:
    os._exit({_SURVIVED})
"""

_log = logging.getLogger(__name__)
_generators: dict[int, Any] = {}


def load(entry: Any) -> dict[str, PackOp | None] | None:
    """None stands for a pack, or an op, that has failed."""
    try:
        if (status := trial_import(entry.module)) != _SURVIVED:
            end = children.describe_end(status)
            raise ImportError(f"a process that had {_IMPORT_SECONDS} s to import it {end}")
        ops = {name: _as_op(x) for name, x in _members(entry.name, entry.load()).items()}
    except BaseException:
        _log.exception("the pack %r failed to load, and is skipped", entry.name)
        return None
    if "." in entry.name:
        return dict(ops)
    _note_generators(ops.values())
    return {name: _checked(f"{entry.name}.{name}", op) for name, op in ops.items()}


@functools.cache
def trial_import(module: str) -> int:
    """Gives an exit status. A crash in the worker would cost the user's arrays."""
    if module.startswith("teletensor_server."):
        return _SURVIVED
    command = [sys.executable, "-c", _TRIAL, module, *sys.path]
    return subprocess.call(command, stderr=subprocess.DEVNULL)


def _checked(name: str, op: PackOp) -> PackOp | None:
    try:
        op.describe(name)
        for x in op.arrays:  # or `np.loadtxt` could be sent a path for its array
            if op.signature.parameters[x].kind is not inspect.Parameter.VAR_POSITIONAL:
                op.hints.setdefault(x, np.ndarray)
    except Exception:
        _log.exception("the op %r failed to load, and is skipped", name)
        return None
    return op


def _declared(x: Any) -> Any:
    """What lies under its decorators, down to `@op`."""
    return inspect.unwrap(x, stop=lambda y: isinstance(y, PackOp))


def _as_op(x: Any) -> PackOp:
    if not isinstance(inner := _declared(x), PackOp):
        return PackOp(x)
    return inner if inner is x else dataclasses.replace(inner, function=x)


def _members(pack: str, loaded: Any) -> Mapping[str, Any]:
    """An entry point names a module, a dict of ops, or one op."""
    if isinstance(loaded, Mapping):
        return loaded
    if not isinstance(loaded, ModuleType):
        return {pack: loaded}

    def is_op(name: str, x: Any) -> bool:
        if not callable(x) or isinstance(x, type):
            return False
        if hasattr(loaded, "__all__"):
            return name in loaded.__all__
        is_own = f"{getattr(x, '__module__', '')}.".startswith(f"{loaded.__name__}.")
        x = _declared(x)
        return name[0] != "_" and (isinstance(x, PackOp) or (is_own and inspect.isfunction(x)))

    ops = {name: _as_op(x) for name, x in vars(loaded).items() if is_op(name, x)}
    helpers = {id(x) for op in ops.values() for x in (op.gradient, op.seconds, op.reach)}
    return {name: op for name, op in ops.items() if id(vars(loaded)[name]) not in helpers}


def _note_generators(ops: Iterable[PackOp]) -> None:
    kinds = np.random.Generator, np.random.RandomState, random.Random
    found = [x for op in ops for x in op.namespace.values() if issubclass(type(x), kinds)]
    _generators.update({id(x): x for x in (np.random, *found)})


def _reseed() -> None:
    """Or each call would start from the worker's state, and draw the same numbers."""
    for x in _generators.values():
        if isinstance(x, np.random.Generator):
            x.bit_generator.state = type(x.bit_generator)().state
        else:
            x.seed()


os.register_at_fork(after_in_child=_reseed)
