"""`cond` and `while_loop`. Their functions are traced, and the server decides which runs."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._core import dispatch
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell, Target, Value
from teletensor._handles.apply import as_whole, find_target, home_of, read, upload
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import program
from teletensor._tracing.graph import Graph
from teletensor._tracing.program import Program
from teletensor._tracing.python import is_numeric, name_of, site_of
from teletensor._tracing.watching import Watch
from teletensor_protocol import ops, specs
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    quote,
    translating,
)
from teletensor_protocol.ops import Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec

_MAX_WIDENINGS = 16


def _check_callable(caller: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise InvalidTypeError(
                f"{caller} takes functions, not a {type(function).__name__}: write `lambda: ...`"
            )


def _run_once(
    graph: Graph, function: Callable[..., Any], args: Sequence[Any], *, repeats: bool = False
) -> Any:
    """Traces Python that the server will run any number of times, as only pure Python can be."""
    watch = Watch([function] if repeats else [function, args])  # a loop's values are its own copy
    earlier = graph.obstacle
    result = watch.run(function, *args)
    unfit = (x for x in watch.doubts if x.acts or (x.varies and (repeats or watch.kept)))
    if doubt := next(unfit, None) or (graph.obstacle is not earlier and graph.obstacle):
        where = "while_loop: its body or condition" if repeats else "cond: a branch"
        when = "once for all turns" if repeats else "whichever is chosen"
        raise UnsupportedError(
            f"{where} {doubt.what}, but its Python runs {when}: {doubt.remedy}. Or write Python's "
            f"own `{'while' if repeats else 'if'}`, outside tt.function"
        )
    return result


def _run(
    target: Target,
    op: Op,
    bodies: dict[str, Program],
    inputs: Sequence[TensorHandle],
    captured: Sequence[Cell],
    updated: Sequence[Cell],
) -> list[TensorHandle]:
    inputs = [*inputs, *map(TensorHandle, captured)]
    if isinstance(target, DeviceTarget):
        target.recent_functions.extend(bodies.values())
        target = find_target(inputs) if inputs else target  # captures have a say too
    return program.run(target, op, tuple(bodies.items()), inputs, [*map(TensorHandle, updated)])


def _value_like(x: Any, other: Any, target: Target) -> Value:
    """x as a value. A Python number takes the dtype that it would beside `other`."""
    dtype = other._spec.dtype if isinstance(other, TensorHandle) else getattr(other, "dtype", None)
    if type(x) in SCALAR_SPECS and (dtype is not None or type(other) in SCALAR_SPECS):
        x = np.asarray(x, np.result_type(other if dtype is None else dtype, x))[()]
    value = upload(x, target)
    if type(x) in SCALAR_SPECS or isinstance(x, np.generic):
        return value.alias(specs.computed((), value.spec.dtype), value.tape_key)
    return value


def _snapshots(results: Any) -> Any:
    """As they are now, whatever is updated later."""

    def snapshot(x: Any) -> Any:
        if not isinstance(x, TensorHandle):
            return x
        return as_whole(read(x, home_of(x)))

    return _tree.map_leaves(snapshot, results)


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`, decided on the server.

    Both functions are traced. They must return nests of the same structure, shapes and dtypes.
    Only the updates of the one that is chosen take effect.
    """
    _check_callable("cond", true_fn, false_fn)
    with translating("cond"):
        is_remote = isinstance(pred, TensorHandle)
        ops.control.check_condition(pred._spec if is_remote else Spec(np.shape(pred), None, None))
    if not is_remote:
        return (true_fn if pred else false_fn)(*operands)
    target = find_target([pred])
    with Graph(name_of(true_fn), target) as then, Graph(name_of(false_fn), target) as otherwise:
        with then.tracing():
            first, structure = _tree.flatten(_snapshots(_run_once(then, true_fn, operands)))
        with otherwise.tracing():
            returned = _snapshots(_run_once(otherwise, false_fn, operands))
        with translating("cond: the branches return different structures"):
            second = _tree.leaves_like(structure, returned)
        pairs = [
            _pair(a, b, then, otherwise)
            for a, b in zip(first, second, strict=True)
            if _varies(a, b)
        ]
        captured = list(dict.fromkeys(then.captured() + otherwise.captured()))
        updated = list(dict.fromkeys(then.updated() + otherwise.updated()))
        bodies = {
            "then": then.compile([a for a, _ in pairs], captured, updated),
            "otherwise": otherwise.compile([b for _, b in pairs], captured, updated),
        }
    outputs = iter(_run(target, ops.control.if_else, bodies, [pred], captured, updated))
    return _tree.unflatten(structure, [next(outputs) if is_numeric(x) else x for x in first])


def _varies(a: Any, b: Any) -> bool:
    """False for what both branches return alike, such as None."""
    if is_numeric(a) and is_numeric(b):
        return True
    if type(a) is type(b) and (a is b or (isinstance(a, str) and a == b)):
        return False
    raise InvalidTypeError(
        "cond: the branches return different structures: they may differ only in arrays and "
        f"numbers, not as {quote(a)} and {quote(b)} do"
    )


def _pair(a: Any, b: Any, then: Graph, otherwise: Graph) -> tuple[Value, Value]:
    with translating("cond"):
        first, second = _value_like(a, b, then), _value_like(b, a, otherwise)
    described = f"{first.spec.describe()} and {second.spec.describe()}"
    ops.control.check_same(first.spec, second.spec, f"cond: the branches return {described}")
    return first, second


def while_loop(
    cond_fn: Callable[..., Any],
    body_fn: Callable[..., Any],
    loop_vars: Any,
    *,
    maximum_iterations: Any = None,
) -> Any:
    """`while cond_fn(*loop_vars): loop_vars = body_fn(*loop_vars)`, run on the server.

    `loop_vars` is a nest of arrays and numbers, whose structure, shapes and dtypes the body must
    keep. A function of one parameter is given the whole nest. Returns the last values.
    """
    _check_callable("while_loop", cond_fn, body_fn)
    condition, body = (_taking_nest(function, loop_vars) for function in (cond_fn, body_fn))
    if maximum_iterations is None:
        return _loop(condition, body, loop_vars, body_fn)
    structure = _tree.flatten(loop_vars)[1]

    def counted_body(state: Any) -> Any:
        return state[0] + 1, _tree.unflatten(structure, _results(body(state[1]), structure))

    def counted_condition(state: Any) -> Any:
        return np.logical_and(state[0] < maximum_iterations, condition(state[1]))

    return _loop(counted_condition, counted_body, (0, loop_vars), body_fn)[1]


def _taking_nest(function: Callable[..., Any], example: Any) -> Callable[[Any], Any]:
    def accepts(*args: Any) -> bool:
        try:
            return bool(inspect.signature(function).bind(*args))
        except (TypeError, ValueError):
            return False

    is_whole = not isinstance(example, tuple | list) or (accepts(example) and not accepts(*example))

    def run(nest: Any) -> Any:
        args, graph = (nest,) if is_whole else nest, dispatch.active_trace.get()
        if not isinstance(graph, Graph):
            return function(*args)
        return _run_once(graph, function, args, repeats=True)

    return run


def _loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    loop_vars: Any,
    source: Callable[..., Any],
) -> Any:
    given, structure = _tree.flatten(loop_vars)
    for x in given:
        if not is_numeric(x):
            raise InvalidTypeError(
                f"while_loop: loop_vars holds arrays and numbers, not {quote(x)}"
            )
    target = find_target(given)
    with translating("while_loop"):
        initial = [_value_like(x, None, target) for x in given]
    for value in initial:
        target.infer_shape(value)
    carried = [specs.dense(*x.spec[:2])._replace(form=x.spec.form) for x in initial]

    def nest(values: Sequence[Value]) -> Any:
        return _tree.unflatten(structure, map(as_whole, values))

    def test(values: Sequence[Value], where: Target) -> Value:
        result = condition(nest(values))
        with translating("while_loop"):
            value = upload(result, where)
            ops.control.check_condition(value.spec)
        return value

    # The body is traced again if it shows that a value has to be described more loosely.
    for _ in range(_MAX_WIDENINGS):
        with Graph(name_of(source), target) as graph, graph.tracing():
            before = [graph.add_parameter(spec, site_of(source)) for spec in carried]
            results = _results(body(nest(before)), structure)
            with translating("while_loop"):
                after = [
                    _value_like(x, as_whole(old), graph)
                    for x, old in zip(results, before, strict=True)
                ]
            wider = list(map(_widened, range(len(given)), given, carried, after))
            if list(map(Spec.describe, wider)) != list(map(Spec.describe, carried)):
                carried = wider
                continue
            goes_on = test(after, graph)
            updated = graph.updated()
            captured = list(dict.fromkeys(updated + graph.captured()))
            function = graph.compile([goes_on, *after], captured, updated)
        for index, (x, spec) in enumerate(zip(given, carried, strict=True)):
            if type(x) in SCALAR_SPECS and spec.dtype is not None:
                initial[index] = _value_like(spec.dtype.type(x), None, target)
        inputs = [as_whole(x) for x in (test(initial, target), *initial)]
        outputs = _run(
            target, ops.control.while_loop, {"body": function}, inputs, captured, updated
        )
        return _tree.unflatten(structure, outputs[1:])
    raise InvalidValueError("while_loop: the shapes and dtypes of the body's results do not settle")


def _results(returned: Any, structure: _tree.Structure) -> list[Any]:
    """The leaves of what the body returned. A lone value need not be put in a tuple."""
    is_lone = _tree.flatten(returned)[1] is None
    if is_lone and structure is not None and structure[3] == (None,):
        returned = [returned]
    with translating("while_loop: the body changes the structure of loop_vars"):
        leaves = _tree.leaves_like(structure, returned)
        if not all(map(is_numeric, leaves)):
            raise InvalidValueError(f"it returns {quote(returned)}")
    return leaves


def _widened(index: int, given: Any, old: Spec, new: Value) -> Spec:
    """A Python number starts in any dtype that holds it, as it would in Python's own loop."""
    dtype = new.spec.dtype
    if type(given) in SCALAR_SPECS and dtype is not None and np.result_type(dtype, given) == dtype:
        old = old._replace(dtype=dtype)
    message = f"while_loop: the body turns value {index} from {old.describe()} into "
    ops.control.check_same(old, new.spec, message + new.spec.describe())
    merged = ops.control.either(old, new.spec)
    return merged._replace(form=old.form) if merged.is_known else merged


def run_whole(name: str, compute: Callable[[], Sequence[Any]], beside: TensorHandle) -> list[Any]:
    """Runs `compute` as one function, so that it waits for no shape. It may give None."""
    target = find_target([beside])
    if not target.has_data:
        return list(compute())
    with Graph(name, target) as graph, graph.tracing():
        results = compute()
        values = [read(x, graph) for x in results if x is not None]
        captured, function = graph.captured(), graph.compile(values)
    outputs = iter(_run(target, ops.control.call, {"function": function}, [], captured, []))
    return [None if x is None else next(outputs) for x in results]
