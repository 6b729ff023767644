"""A pack by someone who has not read much of the manual. Only a server imports it."""

from __future__ import annotations

import enum
import functools
import multiprocessing
import os
import subprocess
import time
from typing import TYPE_CHECKING

import numpy as np

from teletensor_server.packs import op

if TYPE_CHECKING:
    from numpy.typing import NDArray

_generator = np.random.default_rng(0)


class Sign(enum.Enum):
    PLUS = "+"
    MINUS = "-"


def _negated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return -function(*args, **kwargs)

    return wrapper


@_negated
@op(rule="(n) -> same(n)")
def scaled(x: NDArray[np.float64], n: int = 2) -> NDArray[np.float64]:
    return x * n


@functools.lru_cache
def window(n: int) -> np.ndarray:
    return np.hanning(n)


def signed(x, sign: Sign, times: int = None):  # noqa: RUF013
    return x * (times or 1) * (1 if sign is Sign.PLUS else -1)


def weighted(x: np.ndarray, by: np.ndarray | str = "own", **more: np.ndarray):
    return x * (x if isinstance(by, str) else by) + sum(more.values())


def places(x: np.ndarray) -> list[int]:
    return np.flatnonzero(x).tolist()


def summary(x: np.ndarray) -> dict[str, float]:
    return {"mean": x.mean()}


def parts(x: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(x)


def noise() -> np.ndarray:
    return np.array([np.random.random(), _generator.random()])


def read(paths: list[str | os.PathLike[str]]) -> np.ndarray:
    return np.concatenate([np.loadtxt(x) for x in paths])


@op(gradient=lambda g, y, *arrays: [g, 2 * g])
def mixed(*arrays: np.ndarray) -> np.ndarray:
    return arrays[0] + 2 * arrays[1]


@op(gradient=lambda g, y, x: g.sum())
def careless(x: np.ndarray) -> np.ndarray:
    return x


@op(keeps_state=True)
def interrupted() -> int:
    raise KeyboardInterrupt


def _sleepers():
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    forked.start()
    return forked, subprocess.Popen(["sleep", "60"])


def leave_sleepers(crash: bool = False) -> list[int]:
    pids = [x.pid for x in _sleepers()]
    if crash:
        os._exit(1)
    return pids


def end_sleepers() -> list[int]:
    forked, program = _sleepers()
    while forked.exitcode is None:
        forked.terminate()
        forked.join(0.01)
    program.terminate()
    return [forked.exitcode, program.wait()]
