"""Turns a function's nodes, with its calls, branches and loops, into one computation of JAX's."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from teletensor_protocol import dtypes, functions, ops
from teletensor_protocol.errors import UnsupportedError, quote
from teletensor_protocol.functions import Function, Ref
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends import standard
from teletensor_server.backends.device import unplaced
from teletensor_server.backends.on_jax.executable import abstract, all_of
from teletensor_server.backends.on_jax.library import LIBRARY
from teletensor_server.backends.on_numpy import stoppable
from teletensor_server.backends.resident import DeclinedError

MAX_NODES = 2000  # XLA's time grows faster than their number, and it cannot be cancelled
# A loop asks whether it is cancelled each time it has made about this many bytes.
_WORK_BETWEEN_POLLS = 256 << 20
_LEAST_WORK = 1 << 10  # of an op

_sizes: weakref.WeakKeyDictionary[Function, int] = weakref.WeakKeyDictionary()


class _UntraceableError(DeclinedError):
    """It names the innermost node."""


def size_of(op: Op, attrs: Attrs) -> int:
    """In nodes, with every call spelt out."""
    bodies = functions.named_in(attrs) if op.effect is Effect.CALL else ()
    for body in bodies:
        if body not in _sizes:
            _sizes[body] = sum(size_of(node.op, node.attrs) for node in body.nodes)
    return 1 + sum(_sizes[body] for body in bodies)


class Trace:
    """`is_cancelled` takes a traced number, and gives a traced bool. None is for an export."""

    def __init__(
        self, conditions: list[Any], is_cancelled: Callable[[Any], Any] | None, work: Any = 0
    ) -> None:
        self.conditions = conditions
        self._is_cancelled = is_cancelled
        self._work = work  # since the last poll
        self._may_fail = False  # in a branch or a loop

    def op(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], operands: Sequence[Any]
    ) -> list[Any]:
        if "errstate" in dict(attrs):
            raise DeclinedError("is under np.errstate")
        inputs = list(map(unplaced, inputs))
        outputs = op.infer(inputs, attrs)
        if not all(x.is_known for x in (*inputs, *outputs)):
            raise DeclinedError("has a shape that depends on data")
        if op.effect is Effect.FORWARD:
            return list(operands[: len(outputs)])
        if op is ops.control.while_loop:
            return self._loop(functions.named_in(attrs)[0], outputs, inputs, operands)
        if op is ops.control.if_else:
            return self._branch(functions.named_in(attrs), inputs[1:], *operands)
        if op is ops.control.call:
            return self.function(functions.named_in(attrs)[0], inputs, operands)
        if (bound := standard.bind(LIBRARY, op, attrs, inputs, outputs)) is None:
            raise DeclinedError
        is_run_on_cpu = self._is_cancelled and jax.default_backend() == "cpu"
        if is_run_on_cpu and stoppable.needs_process(op, attrs, inputs, outputs):
            raise DeclinedError("could not be stopped in time")
        self._work += _LEAST_WORK + sum(x.nbytes for x in (*inputs, *outputs))
        return bound(operands, self.conditions)

    def function(
        self, function: Function, inputs: Sequence[Spec], operands: Sequence[Any]
    ) -> list[Any]:
        parameters = [Ref(name, 0) for name in function.parameters]
        known = dict(zip(parameters, inputs, strict=True))
        values = dict(zip(parameters, operands, strict=True))
        for node in function.nodes:
            given = functions.input_specs(node, known)
            arrays = [values[x] if isinstance(x, Ref) else x for x in node.inputs]
            try:
                results = self.op(node.op, node.attrs, given, arrays)
            except _UntraceableError:
                raise
            except DeclinedError as error:
                why = str(error) or "is left to NumPy"
                raise _UntraceableError(
                    f"its node {quote(node.name)} ({node.op.name}) {why}"
                ) from None
            for index, spec in enumerate(node.op.infer(given, node.attrs)):
                known[Ref(node.name, index)], values[Ref(node.name, index)] = spec, results[index]
        return [values[ref] for ref in function.results]

    def _nested(
        self, function: Function, inputs: Sequence[Spec], operands: Sequence[Any], work: Any
    ) -> tuple[list[Any], Any, Any]:
        """Conditions cannot leave a branch or a loop except as results."""
        inner = Trace([], self._is_cancelled, work)
        results = inner.function(function, inputs, operands)
        self._may_fail |= bool(inner.conditions)
        holds = all_of([jnp.array(True), *inner.conditions])
        return results, holds, jnp.int64(inner._work + _LEAST_WORK)

    def _branch(
        self, bodies: Sequence[Function], inputs: Sequence[Spec], condition: Any, *operands: Any
    ) -> list[Any]:
        then, otherwise = (
            functools.partial(self._nested, body, inputs, operands, self._work) for body in bodies
        )
        results, holds, self._work = lax.cond(_truth(condition), then, otherwise)
        self.conditions += [holds] * self._may_fail
        return list(results)

    def _loop(
        self, body: Function, outputs: list[Spec], inputs: Sequence[Spec], operands: Sequence[Any]
    ) -> list[Any]:
        turn_specs, constants = [*outputs[1:], *inputs[len(outputs) :]], operands[len(outputs) :]

        def goes_on(state: Any) -> Any:
            return state[0] & state[1]

        def turn(state: Any) -> Any:
            _, _, work, count, values = state
            (condition, *values), holds, work = self._nested(
                body, turn_specs, [*values, *constants], work
            )
            return _truth(condition), holds, work, count + 1, values

        def turns_then_poll(state: Any) -> Any:
            assert self._is_cancelled
            state = lax.while_loop(lambda s: goes_on(s) & (s[2] < _WORK_BETWEEN_POLLS), turn, state)
            condition, holds, work, *rest = state
            is_due = work >= _WORK_BETWEEN_POLLS
            stops = lax.cond(is_due, self._is_cancelled, lambda _: jnp.array(False), work)
            return condition, holds & ~stops, jnp.where(is_due, 0, work), *rest

        # After a condition has failed the values are wrong, and the loop might never end.
        holds = all_of([jnp.array(True), *self.conditions])
        values = list(operands[1 : len(outputs)])
        state = _truth(operands[0]), holds, jnp.int64(self._work), jnp.int64(0), values
        step = turns_then_poll if self._is_cancelled else turn
        _, holds, self._work, count, values = lax.while_loop(goes_on, step, state)
        self.conditions += [holds] * (self._may_fail or self._is_cancelled is not None)
        return [count, *values]


def _truth(condition: Any) -> Any:
    return condition.reshape(()) != 0


def can_trace(op: Op, attrs: Attrs, inputs: Sequence[Spec], scalars: dict[int, Any]) -> bool:
    """`scalars` are the Python scalars among the operands, by position."""
    if size_of(op, attrs) > MAX_NODES or not all(x.is_known for x in inputs):
        return False
    if any(dtypes.is_time(x.dtype) for x in inputs):
        return False
    arguments = op, attrs, tuple(map(unplaced, inputs)), tuple(scalars.items())
    is_keyable = op.is_cacheable and not op.takes_function
    return (_remembered if is_keyable else _try_tracing)(*arguments)


def _try_tracing(
    op: Op, attrs: Attrs, inputs: tuple[Spec, ...], scalars: tuple[tuple[int, Any], ...]
) -> bool:
    def trace(*arrays: Any) -> Any:
        operands = [dict(scalars).get(i, x) for i, x in enumerate(arrays)]
        return Trace([], lambda _: jnp.array(False)).op(op, attrs, inputs, operands)

    try:
        jax.eval_shape(trace, *map(abstract, inputs))
    except Exception:  # the op will meet it again when it runs alone
        return False
    return True


_remembered = functools.lru_cache(4096)(_try_tracing)


def stablehlo(function: Function, inputs: Sequence[Spec]) -> str:
    """If the results rest on conditions, one more follows them: whether those held."""

    def main(*operands: Any) -> list[Any]:
        trace = Trace([], None)
        results = trace.function(function, inputs, operands)
        return [*results, *([all_of(trace.conditions)] if trace.conditions else [])]

    refusal = "XLA cannot compile the function whole"
    if size_of(ops.control.call, (("function", function),)) > MAX_NODES:
        raise UnsupportedError(f"{refusal}: it has over {MAX_NODES:,} nodes")
    if any(dtypes.is_time(x.dtype) for x in inputs):
        raise UnsupportedError(f"{refusal}: it has no dates or durations")
    try:
        return str(jax.jit(main, keep_unused=True).lower(*map(abstract, inputs)).as_text())
    except DeclinedError as error:
        raise UnsupportedError(f"{refusal}: {error}") from None
