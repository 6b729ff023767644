"""Ops that pass values on, call functions, branch and loop.

A branch or a loop runs on the server if its shapes are the same whichever way it goes. Otherwise
it is decided here, which takes the predicate's value.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from teletensor._array.variable import Variable
from teletensor._gradients import custom
from teletensor._gradients.transforms import stop_gradient
from teletensor._handles.handle import TensorHandle
from teletensor._tensorflow import values
from teletensor._tensorflow.attributes import Callee, Callees
from teletensor._tensorflow.data_types import ANY
from teletensor._tensorflow.ops._op import Attrs, Register, Takes, op, passing
from teletensor._tensorflow.signatures import check_types
from teletensor._tensorflow.values import NeedsValues, Value, known_shape
from teletensor._tracing import control
from teletensor_protocol.errors import InvalidValueError, translating

_MAX_UNROLLED_ITERATIONS = 10_000
_Branch = Callable[[], list[Value]]

passing("Identity Snapshot", "input: T -> output: T")(lambda x: x)
passing("PlaceholderWithDefault", "input: dtype -> output: dtype", ignored="shape", dtype=ANY)(
    lambda x: x
)
op("IdentityN", "input: *T -> output: *T", takes=Takes.ANYTHING)(lambda inputs: inputs)
op("NoOp", "->")(lambda: None)


@passing("StopGradient", "input: T -> output: T")
def _stop_gradient(x: Value) -> Value:
    return stop_gradient(x) if isinstance(x, TensorHandle) and values.is_array(x) else x


@op("PreventGradient", "input: T -> output: T", takes=Takes.HANDLES)
def _prevent_gradient(x: Value, *, message: str = "") -> Value:
    return custom.refusing([x], [x], f"a gradient reached PreventGradient: {message}")[0]


@op(
    "Assert",
    "condition: bool, data: *T ->",
    takes=Takes.ANYTHING,
    is_stateful=True,
    ignored="summarize",
)
def _assert(condition: Value, data: list[Value]) -> None:
    strings = [x for x in data if values.is_local(x) and not values.is_array(x)]
    message = " ".join(["assertion failed:", *(str(y) for x in strings for y in x.flat[:8])])
    values.require(condition, message, list(filter(values.is_array, data)))


def _check_callee(attrs: Attrs, name: str, callee: Callee, takes: str, gives: str | None) -> None:
    """The types that the function declares must be those that the attributes do."""
    if callee.input_types is None or callee.output_types is None:
        return
    with translating(name):
        check_types("input", attrs[takes], callee.input_types)
        if gives:
            wanted = attrs.setdefault(gives, tuple(callee.output_types))
            check_types("result", callee.output_types, wanted)
        elif len(callee.output_types) != 1:
            raise InvalidValueError(f"it must have one result, not {len(callee.output_types)}")


def _calls(names: str, signature: str, check: Callable[[Attrs], Any], ignored: str) -> Register:
    return op(names, signature, takes=Takes.ANYTHING, check=check, ignored=ignored)


@_calls(
    "PartitionedCall StatefulPartitionedCall",
    "args: *Tin -> output: *Tout",
    lambda attrs: _check_callee(attrs, "f", attrs["f"], "Tin", "Tout"),
    "config config_proto executor_type",
)
def _call(inputs: list[Value], *, f: Callee) -> list[Value]:
    return f(*inputs)


@op("ToBool", "input: T -> output: bool")
def _to_bool(x: Value) -> Value:
    """A scalar is true unless it is zero, and any other array unless it is empty."""
    if shape := known_shape(x):
        return np.array(0 not in shape)
    return x.astype(bool, copy=False) if isinstance(x, TensorHandle) else np.asarray(x, bool)


def _on_server(results: Sequence[Value], expected: Sequence[Any] | None) -> tuple[Value, ...]:
    """The results as handles, if the server can choose between them and the expected shapes."""
    if not all(map(values.is_array, results)):
        raise NeedsValues("a list, an optional or a string cannot depend on data")
    handles = tuple(map(values.remote, results))
    if expected is not None and [x.shape for x in handles] != list(expected):
        raise NeedsValues("a shape depends on which way the branch or the loop goes")
    return handles


def _choose(predicate: Value, if_true: _Branch, if_false: _Branch, source: Value) -> list[Value]:
    """`source` is the op's input that the predicate is computed from."""
    if not values.is_local(predicate):
        seen: list[list[Any]] = []

        def staged(branch: _Branch) -> tuple[Value, ...]:
            results = _on_server(branch(), seen[0] if seen else None)
            seen.append([x.shape for x in results])
            return results

        try:
            return list(
                control.cond(predicate, partial(staged, if_true), partial(staged, if_false))
            )
        except NeedsValues as error:
            if values.is_tracing():
                raise NeedsValues(str(error), error.values or [source]) from None
    return if_true() if values.known(predicate) else if_false()


def _check_if(attrs: Attrs) -> None:
    for name in ("then_branch", "else_branch"):
        _check_callee(attrs, name, attrs[name], "Tin", "Tout")


@_calls("If StatelessIf", "cond: Tcond, input: *Tin -> output: *Tout", _check_if, "output_shapes")
def _if(
    cond: Value, inputs: list[Value], *, then_branch: Callee, else_branch: Callee
) -> list[Value]:
    branches = partial(then_branch, *inputs), partial(else_branch, *inputs)
    return _choose(_to_bool(cond), *branches, cond)


def _check_case(attrs: Attrs) -> None:
    if not attrs["branches"]:
        raise InvalidValueError("there are no branches")
    for index, branch in enumerate(attrs["branches"]):
        _check_callee(attrs, f"branch {index}", branch, "Tin", "Tout")


@_calls(
    "Case StatelessCase",
    "branch_index: int32, input: *Tin -> output: *Tout",
    _check_case,
    "output_shapes",
)
def _case(index: Value, inputs: list[Value], *, branches: Callees) -> list[Value]:
    """An index that is out of range takes the last branch."""

    def among(start: int, stop: int) -> list[Value]:
        if stop - start == 1:
            return branches[start](*inputs)
        middle = (start + stop) // 2
        halves = partial(among, start, middle), partial(among, middle, stop)
        return _choose(_to_bool((index >= 0) & (index < middle)), *halves, index)

    return among(0, len(branches))


def _check_while(attrs: Attrs) -> None:
    _check_callee(attrs, "cond", attrs["cond"], "T", None)
    _check_callee(attrs, "body", attrs["body"], "T", "T")


@_calls(
    "While StatelessWhile",
    "input: *T -> output: *T",
    _check_while,
    "output_shapes parallel_iterations",
)
def _while(inputs: list[Value], *, cond: Callee, body: Callee) -> list[Value]:
    try:
        return _loop_on_server(inputs, cond, body)
    except NeedsValues as error:
        # Knowing a value that the loop never changes may be enough to keep it on the server.
        needs_only_inputs = all(any(x is y for y in inputs) for x in error.values)
        if values.is_tracing() and error.values and needs_only_inputs:
            raise
    state, iterations = inputs, 0
    while _to_bool(cond.known_results(*state)[0]):
        state = body(*state)
        iterations += 1
        if iterations > _MAX_UNROLLED_ITERATIONS and values.is_tracing():
            raise NeedsValues(f"a trace unrolls at most {_MAX_UNROLLED_ITERATIONS:,} iterations")
    return state


def _loop_on_server(inputs: list[Value], cond: Callee, body: Callee) -> list[Value]:
    carried = [
        i for i, x in enumerate(inputs) if i not in body.unchanged and not isinstance(x, Variable)
    ]
    initial = _on_server([inputs[i] for i in carried], None)

    def state(changing: Sequence[Value]) -> list[Value]:
        by_position = dict(zip(carried, changing, strict=True))
        return [by_position.get(i, x) for i, x in enumerate(inputs)]

    def goes_on(*changing: Value) -> Value:
        return values.remote(_to_bool(cond(*state(changing))[0]))

    def step(*changing: Value) -> tuple[Value, ...]:
        results = body(*state(changing))
        if len(results) != len(inputs):
            raise InvalidValueError(f"the body must have {len(inputs)} results, not {len(results)}")
        return _on_server([results[i] for i in carried], [x.shape for x in initial])

    return state(control.while_loop(goes_on, step, initial))
