"""What is timed. A workload puts its inputs on a system, and gives a job that can be run often."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import BULK_BYTES

from race.programs import PROGRAMS, Program
from race.systems import System

PROGRAM_ELEMENTS = 1 << 20


@dataclass
class Job:
    """`run(count)` does the work that many times, and gives results that must be NumPy's."""

    run: Callable[[int], list[Any]]
    seconds: float = 0  # the count is chosen to take this long; with 0 it is 1
    tolerance: float = 0
    input_bytes: int = 0
    before: Callable[[], None] = lambda: None  # not timed


def roundtrip(system: System, scale: float) -> Job:
    x = system.put(np.arange(16, dtype=np.float32))
    return Job(lambda count: [system.get(x + 1.0) for _ in range(count)], seconds=0.3)


def chain(system: System, scale: float) -> Job:
    start = system.put(np.arange(16, dtype=np.float32))

    def run(count: int) -> list[Any]:
        x = start
        for _ in range(count):
            x = x + 1.0
        return [system.get(x)]

    return Job(run, seconds=0.6)


def step(xp: Any, weights: Any, x: Any, y: Any) -> tuple[Any, Any]:
    w1, w2 = weights
    h = xp.tanh(x @ w1)
    error = h @ w2 - y
    back = (error @ xp.matrix_transpose(w2)) * (1.0 - h * h)
    return w1 - (xp.matrix_transpose(x) @ back) * 1e-3, w2 - (xp.matrix_transpose(h) @ error) * 1e-3


def training(system: System, scale: float, *, held: bool) -> Job:
    rng = np.random.default_rng(0)
    shapes = (256, 128), (128, 10), (64, 256), (64, 10)
    w1, w2, x, y = (system.put(rng.standard_normal(shape, np.float32) * 0.1) for shape in shapes)
    advance = system.hold(step) if held else functools.partial(step, system.xp)

    def run(count: int) -> list[Any]:
        weights = w1, w2
        for _ in range(count):
            weights = advance(weights, x, y)
        return [system.get(weights[1])]

    return Job(run, seconds=0.9, tolerance=1e-5)


def formula(xp: Any, a: Any, b: Any, c: Any) -> Any:
    d = (a * b + c * 0.5) / (xp.sqrt(a * a + b * b) + 1.0)
    e = (d - a) * (d + b) - c * c * 0.25
    return xp.sum(e * e + d)


def evaluating(system: System, scale: float, *, held: bool) -> Job:
    rng, size = np.random.default_rng(0), int(8_000_000 * scale)
    inputs = [system.put(rng.random(size)) for _ in range(3)]
    evaluate = system.compile(formula) if held else functools.partial(formula, system.xp)

    def run(count: int) -> list[Any]:
        total = evaluate(*inputs)
        for _ in range(count - 1):
            total = total + evaluate(*inputs)
        return [system.get(total)]

    return Job(run, seconds=0.6, tolerance=1e-9, input_bytes=3 * 8 * size)


@functools.lru_cache(1)
def bulk(scale: float) -> np.ndarray:
    return np.random.default_rng(0).random(int(BULK_BYTES / 4 * scale), np.float32)


def upload(system: System, scale: float) -> Job:
    """The sample that comes back shows that all of it has arrived."""
    array = bulk(scale)
    return Job(lambda _: [system.sample(system.put(array))], input_bytes=array.nbytes)


def download(system: System, scale: float) -> Job:
    source, waiting = system.put(bulk(scale)), []

    def before() -> None:
        waiting[:] = [system.copy(source)]  # TensorFlow keeps what it has fetched once
        system.sample(waiting[0])

    def run(_: int) -> list[Any]:
        array = system.get(waiting[0])
        return [array, array[::1024].max()]  # so that every page is really here

    return Job(run, input_bytes=bulk(scale).nbytes, before=before)


def writing(system: System, scale: float, *, size: int) -> Job:
    x = system.xp.zeros(max(5000, int(size * scale)))

    def run(count: int) -> list[Any]:
        for i in range(count):
            x[i % 5000] = float(i)
        return [system.get(x[: min(count, 5000)])]

    return Job(run, seconds=0.3)


def whole_program(program: Program, system: System, scale: float) -> Job:
    arrays = program.inputs(np.random.default_rng(0), int(PROGRAM_ELEMENTS * scale))
    inputs = [system.put(array) for array in arrays]
    return Job(
        lambda _: system.get_all(program.run(*inputs)),
        tolerance=program.tolerance,
        input_bytes=sum(array.nbytes for array in arrays),
    )


WORKLOADS: dict[str, Callable[[System, float], Job]] = {
    "roundtrip": roundtrip,
    "chain": chain,
    "train": functools.partial(training, held=False),
    "call": functools.partial(training, held=True),
    "formula": functools.partial(evaluating, held=False),
    "compiled": functools.partial(evaluating, held=True),
    "upload": upload,
    "download": download,
    "write-large": functools.partial(writing, size=1 << 27),
    "write-small": functools.partial(writing, size=5000),
    **{name: functools.partial(whole_program, program) for name, program in PROGRAMS.items()},
}
