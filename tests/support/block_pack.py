"""A pack whose ops can be cut into blocks. Some give away where and on what they ran."""

import os
import threading
import time

import numpy as np

from teletensor_server.packs import Reach, op


@op(is_elementwise=True)
def polar(x: np.ndarray, y: np.ndarray, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    return scale * np.abs(x - y), x > y


@op(is_elementwise=True)
def root(x: np.ndarray) -> np.ndarray:
    if count := np.count_nonzero(x < 0):
        raise ValueError(f"{count} are negative")
    return np.sqrt(x)


def _whereabouts(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    time.sleep(0.002)  # so that another thread takes the next block
    facts = x.size, threading.get_native_id(), os.getpid()
    return tuple(np.full(x.shape, fact) for fact in facts)


unhurried = op(is_elementwise=True)(_whereabouts)
brief = op(is_elementwise=True, seconds=lambda x: 0.003)(_whereabouts)


@op(is_elementwise=True)
def endless(x: np.ndarray) -> np.ndarray:
    time.sleep(3600)
    return x


@op(rule="(m, n), (k) -> same(m, n)", reach=lambda x, taps: [Reach(len(taps), wraps=True), None])
def echo(x: np.ndarray, taps: np.ndarray) -> np.ndarray:
    return sum(tap * np.roll(x, i + 1, 0) for i, tap in enumerate(taps)).cumsum(1)


@op(reach=lambda x: 1)
def slope(x: np.ndarray) -> np.ndarray:
    return np.gradient(x, axis=0) + np.gradient(x, axis=1)


def install(folder):
    """Gives the environment of a server that has it."""
    (info := folder / "blocks-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: blocks\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[teletensor.ops]\nblocks = block_pack\n")
    (folder / "block_pack.py").symlink_to(__file__)
    return {"PYTHONPATH": str(folder)}


__all__ = ["brief", "echo", "endless", "polar", "root", "slope", "unhurried"]
