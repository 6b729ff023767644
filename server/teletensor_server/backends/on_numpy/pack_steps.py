"""Runs the op of a pack, whose time and memory may be anything.

So it runs in a process of its own, which can be killed and whose memory is measured, unless its
traits say that it is short, or that it has to stay in the worker.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, errors, ops, shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    NoGradientError,
    StateError,
    UnsupportedError,
    quote,
)
from teletensor_protocol.ops import Attrs
from teletensor_protocol.packs import arguments
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import pack_blocks, steps, stoppable
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded.team import DeclinedError, Team
from teletensor_server.ir.steps import Step
from teletensor_server.packs import PackOp, checking
from teletensor_server.packs.registry import INSTALLED
from teletensor_server.runtime import forking, halting
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, is_held_only_by, reserving
from teletensor_server.runtime.metering import Meter

_ALL_THREADS = 1 << 62  # as a team's amount of work


def prepare(attrs: Attrs, outputs: list[Spec], options: Options) -> Step:
    """The op is looked up when it runs, so that a function outlives a pack that is away."""
    given = dict(attrs)
    name = given["name"]

    def run(job: Job, operands: list[Any]) -> list[Value]:
        label = name.rpartition(".")[2][:60]
        try:
            with job.doing(label), contextlib.ExitStack() as reporting:
                call = _Call(given, operands, reporting)
                results = _compute(call, job, operands, outputs, options)
                return steps.counted(job, outputs, results)
        except BaseException as error:
            raise errors.translate(_as_exception(error), label) from None

    return Step(ops.packs.pack_op, outputs, run)


def _as_exception(error: BaseException) -> Exception:
    """Others would count as the server's own faults, or end the thread."""
    if isinstance(error, errors.TRANSLATED):
        return error
    if isinstance(error, SystemExit):
        return StateError("it called sys.exit")
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ImportError):
        text = text.replace(f" ({error.path})", "")
    kinds = {KeyError: errors.InvalidKeyError, AssertionError: errors.FailedAssertionError}
    return next((kinds[x] for x in kinds if isinstance(error, x)), StateError)(text)


def find(name: str) -> PackOp:
    with halting.resting():  # the first use imports the pack
        return INSTALLED.find(name)


def bind(
    op: PackOp, text: str, arrays: Sequence[Any], locate: Callable[[str], Path]
) -> inspect.BoundArguments:
    args, kwargs = arguments.read(text, arrays)
    bound = op.signature.bind(*args, **kwargs)
    for name, value in bound.arguments.items():
        parameter, hint = op.signature.parameters[name], op.hints.get(name)
        if hint is not None and not (value is None is parameter.default):
            kind = parameter.kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]  # type: ignore[valid-type]
            elif kind is inspect.Parameter.VAR_KEYWORD:
                hint = dict[str, hint]  # type: ignore[valid-type]
            bound.arguments[name] = checking.checked(name, value, hint, locate)
    if op.check:
        op.check(bound)
    return bound


class _Call:
    """An op, or its gradient, with arguments that have been checked."""

    def __init__(
        self, attrs: dict[str, Any], operands: list[Value], reporting: contextlib.ExitStack
    ) -> None:
        self.name, self.op = attrs["name"], find(attrs["name"])
        self._reporting = reporting
        self._arrays = [_read_only(x.array) for x in operands]
        self._wanted = attrs.get("gradients")
        self.is_gradient = self._wanted is not None
        self.bound = bind(self.op, attrs.get("arguments", ""), self._arrays, self._locate)

    def _locate(self, path: str) -> Path:
        location = INSTALLED.locate(path)
        if (local := location.local_path) is None:
            raise UnsupportedError(f"{quote(path)}: a pack's op takes only files on a local root")
        self._reporting.enter_context(location.reporting())
        return Path(local)

    def apply(self, function: Callable[..., Any], *first: Any) -> Any:
        return function(*first, *self.bound.args, **self.bound.kwargs)

    def __call__(self) -> Any:
        if self.is_gradient:
            return self._gradients()
        result = self.apply(self.op.function)
        # The client of a pack with a dot in its name knows what nest each call gives.
        return result if self.name.count(".") > 1 else _as_declared(result, self.op.tuple_size)

    def _gradients(self) -> list[Array]:
        op, arrays = self.op, self._arrays
        if op.gradient is None:
            raise NoGradientError("it has no gradient")
        size = op.tuple_size
        y, g = (arrays[-2 * size : -size], arrays[-size:]) if size else arrays[-2:]
        self.bound.apply_defaults()
        found = self.apply(op.gradient, g, y)
        found = found if isinstance(found, tuple | list) else [found]
        given = [self.bound.arguments[x] for x in op.arrays]
        given = [y for x in given for y in (x if isinstance(x, tuple) else [x])]  # of `*arrays`
        by_input = dict(zip(map(id, given), found, strict=False))
        return [_as_gradient(by_input.get(id(arrays[i])), arrays[i]) for i in self._wanted or ()]


def _as_gradient(found: Any, x: Array) -> Array:
    if found is None:
        raise NoGradientError(
            "its gradient leaves out an input that needs one, or that is not annotated as an "
            "array: pass that through tt.stop_gradient"
        )
    gradient = _as_array(found)
    pairs = zip(x.shape[::-1], gradient.shape[::-1], strict=False)
    if gradient.ndim < x.ndim or any(n not in (1, m) for n, m in pairs):  # x may be broadcast
        raise StateError(f"its gradient has shape {gradient.shape}, and the input {x.shape}")
    return gradient


def _as_declared(result: Any, tuple_size: int) -> list[Array]:
    if not tuple_size and isinstance(result, tuple):
        raise InvalidTypeError(
            f"it gave {len(result)} arrays, so its pack has to say so in a return annotation, "
            "such as tuple[np.ndarray, np.ndarray]"
        )
    if tuple_size and not isinstance(result, tuple | list):
        raise InvalidTypeError(f"it gave a {type(result).__name__}, and not a tuple")
    return list(map(_as_array, result if tuple_size else [result]))


def _as_array(x: Any) -> Array:
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise InvalidTypeError("it gave a masked array")
    if not (isinstance(x, int | float | complex | list | tuple) or hasattr(x, "__array__")):
        raise InvalidTypeError(f"it gave a {type(x).__name__}, which is no array")
    return np.asarray(x)


def _read_only(array: Any) -> Array:
    view: Array = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _compute(
    call: _Call, job: Job, operands: list[Value], outputs: list[Spec], options: Options
) -> list[Array]:
    op = call.op
    if op.threaded and not call.is_gradient:
        with contextlib.suppress(DeclinedError), Team(job, options, _ALL_THREADS) as team:
            team.inputs = operands
            return _results(functools.partial(call.apply, op.threaded, team), outputs)
    blocks = None if call.is_gradient else pack_blocks.plan(call.name, call.bound, options)
    if blocks and blocks.can_be_stopped:
        with contextlib.suppress(DeclinedError), Team(job, options, _ALL_THREADS) as team:
            return _results(functools.partial(blocks.run, team), outputs)
        blocks = None
    nbytes = sum(x.nbytes for x in outputs if x.is_known)
    is_short = op.seconds and call.apply(op.seconds) < stoppable.NOTICEABLE_SECONDS
    if not (is_short or op.keeps_state):

        def in_child() -> list[Array]:
            stoppable.drop_other_arrays(job, operands, nbytes)
            return _results(lambda: blocks.in_child(options, call) if blocks else call(), outputs)

        with Meter(job.account) as meter:
            meter.cover(nbytes)
            if (results := forking.run(job, in_child, meter)) is not None:
                return results
    with reserving(job.account, nbytes):
        return _results(call, outputs)


def _results(compute: Callable[[], Any], outputs: list[Spec]) -> list[Array]:
    """They are the caller's own, to write into."""
    try:
        results = list(_leaves(compute()))
    except DeclinedError:
        raise
    except BaseException as error:
        raise _as_exception(error) from None
    if len(results) != len(outputs):
        raise InvalidValueError(f"it gave {len(results)} arrays, and {len(outputs)} were expected")
    owned = []
    for spec in outputs:
        box = [results.pop(0)]
        owned.append(_as_promised(box.pop() if _is_unshared(box) else box.pop().copy("K"), spec))
    return owned


def _leaves(result: Any) -> Iterator[Array]:
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        for member in result:
            yield from _leaves(member)
    elif result is not None:
        yield _as_array(result)


def _is_unshared(box: list[Array]) -> bool:
    """Whether it is all of a buffer that nothing else has, such as an input or a pack's cache."""
    if not (is_held_only_by(box, 0) and box[0].flags.writeable):
        return False
    base = [box[0].base]
    if base[0] is None:
        return True
    is_whole = isinstance(base[0], np.ndarray) and base[0].nbytes == box[0].nbytes
    return is_whole and base[0].flags.owndata and is_held_only_by(base, 1)


def _as_promised(array: Array, spec: Spec) -> Array:
    dtype = dtypes.canonical(array.dtype)
    is_safe = spec.dtype is None or np.can_cast(dtype, spec.dtype, "safe")
    if not (is_safe and shapes.compatible(array.shape, spec.shape)):
        raise StateError(
            f"it gave {dtype} of shape {array.shape}, where its rule has {spec.describe()}"
        )
    return array.astype(dtype if spec.dtype is None else spec.dtype, copy=False)
