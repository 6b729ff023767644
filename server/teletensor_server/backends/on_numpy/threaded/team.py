"""The threads and the memory of one op."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import CancelledError
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.kernels.creation import allocate
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.runtime import halting
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

T = TypeVar("T")
R = TypeVar("R")

_PIECES_PER_THREAD = 2
_BLOCKS_PER_STRETCH = 16
# An op takes turns as small ops do: beside them, each of its kernels would wait for the GIL.
_OPS_PER_TASK = 100


class DeclinedError(Exception):
    """Threads would gain nothing here, or could not give NumPy's bits."""


def require(condition: Any) -> None:
    if not condition:
        raise DeclinedError


class Team:
    """For work on about so many elements. What it reserves is counted until its `with` ends."""

    def __init__(self, job: Job, options: Options, work: int) -> None:
        self.job, self.block_size, self._pool = job, options.block_size, options.pool
        self.threads = max(min(options.threads, work // options.min_size), 1)
        self.inputs: Sequence[Value] = ()  # of a pack's op, whose own arguments are only views
        self._reserved: list[Value] = []

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, *exception: object) -> None:
        self.inputs = ()
        self.release()

    def fork(self) -> "Team":
        """The same threads, for memory that is let go sooner."""
        team = copy.copy(self)
        team._reserved = []
        return team

    def release(self) -> None:
        self._reserved.clear()

    def reserve(self, nbytes: float) -> None:
        self._reserved.append(Value(self.job.account, specs.UNKNOWN, int(nbytes)))

    def vector(self, size: int, dtype: DType) -> Array:
        self.reserve(size * dtype.itemsize)
        return np.empty(size, dtype)

    def empty(self, spec: Spec) -> Array:
        self.reserve(spec.nbytes)
        return allocate(np.empty, spec.shape, spec.dtype, spec.order)

    def piece_size(self, size: int) -> int:
        """Small enough for a core's cache if threads are few. Each call to NumPy takes the GIL,
        so with more threads pieces are larger, and fewer.
        """
        even = size // (_PIECES_PER_THREAD * self.threads)
        return max(min(even, self.block_size * self.threads), self.block_size)

    def stretch_size(self, size: int) -> int:
        """Larger than a piece, for work that goes over each element once."""
        return max(min(-(-size // self.threads), _BLOCKS_PER_STRETCH * self.block_size), 1)

    def pieces(self, size: int, scratch: float = 0) -> list[slice]:
        """Also reserves so many bytes for each element that the threads work on at once."""
        step = self.piece_size(size)
        self.reserve(scratch * min(step * self.threads, size))
        return cut(0, size, step)

    def map(self, function: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
        """Threads claim the tasks in order. None is begun after an error or a cancellation."""
        listed, job = [functools.partial(function, task) for task in tasks], self.job
        results: list[Any] = [None] * len(listed)
        claims = iter(range(len(listed)))
        failures: list[Exception] = []

        def work(is_helper: bool) -> None:
            try:
                for index in claims:
                    if job.is_alerted and not is_helper:
                        job.check_cancelled(_OPS_PER_TASK)
                    if job.cancelled or failures:
                        raise CancelledError("the op was cancelled")
                    with halting.computing(job) if is_helper else contextlib.nullcontext():
                        results[index] = listed[index]()
            except Exception as error:
                failures.append(error)

        self._pool.share(work, min(self.threads, len(listed)))
        done, results, listed = results, [], []  # a helper that never began may still hold `work`
        if failures:
            del failures[1:]
            raise failures.pop()
        return done


def cut(start: int, stop: int, step: int) -> list[slice]:
    return between([*range(start, stop, step), stop])


def between(bounds: Iterable[int]) -> list[slice]:
    return [slice(a, b) for a, b in itertools.pairwise(bounds) if a < b]


def places(counts: Iterable[int]) -> list[slice]:
    """Where parts of these lengths go, one after another."""
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(counts)])))
