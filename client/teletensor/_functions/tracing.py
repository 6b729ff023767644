"""`tt.function`: runs Python once to record its ops, and then has the server run them whole."""

import collections
import functools
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from teletensor import _dispatch
from teletensor._attachment import Attachment
from teletensor._functions.definition import FunctionDef, TensorSpec
from teletensor._functions.graph import Graph
from teletensor._handle import TensorHandle
from teletensor._values import Cell
from teletensor_protocol import dtypes, ops, specs
from teletensor_protocol.errors import InvalidTypeError, UnsupportedError, translating
from teletensor_protocol.functions import Function

_MAX_TRACES = 64
_ARRAYS = (TensorHandle, np.ndarray, np.generic)


class _Trace:
    """One recording. Its outputs are the results, then the new values of updated arguments."""

    registered: Function

    def __init__(self, graph: Graph, body: Callable[..., Any], args: Any, kwargs: Any) -> None:
        parameters: list[TensorHandle] = []

        def stand_in(x: Any) -> Any:
            if not isinstance(x, (*_ARRAYS, TensorSpec)):
                return x
            spec = specs.dense(x.shape, None if x.dtype is None else dtypes.canonical(x.dtype))
            parameters.append(TensorHandle(Cell(graph.add_parameter(spec))))
            return parameters[-1]

        args, kwargs = [stand_in(x) for x in args], {k: stand_in(x) for k, x in kwargs.items()}
        initial = [x._cell.value for x in parameters]
        token = _dispatch.active_trace.set(graph)
        try:
            results = self._flatten(body(*args, **kwargs))
            self.updated = [i for i, x in enumerate(parameters) if x._cell.value is not initial[i]]
            # `x += 1; return x` returns the caller's own array, as it would without tracing.
            self.returned_arguments = {
                position: i
                for position, result in enumerate(results)
                for i in self.updated
                if result is parameters[i]
            }
            outputs = [*results, *(parameters[i] for i in self.updated)]
            with translating("the function's result"):
                self.definition = graph.finish([_dispatch.to_value(x, graph) for x in outputs])
        finally:
            graph.is_open = False
            _dispatch.active_trace.reset(token)

    def _flatten(self, result: Any) -> Sequence[Any]:
        self.rebuild: Callable[[list[TensorHandle]], Any]
        if result is None:
            self.rebuild, results = lambda _: None, []
        elif isinstance(result, tuple | list):
            self.rebuild, results = getattr(result, "_make", type(result)), list(result)
        else:
            self.rebuild, results = lambda outputs: outputs[0], [result]
        for x in results:
            if not isinstance(x, (*_ARRAYS, int, float, complex)):
                raise UnsupportedError(
                    "a traced function returns an array, a flat tuple or list of them, or None; "
                    f"it cannot return a {type(x).__name__}"
                )
        return results

    def call(self, attachment: Attachment, arrays: list[Any]) -> Any:
        inputs = [*arrays, *self.definition._captures]
        for index in self.updated:
            _check_unshared(index, inputs)
        attrs = (("function", self.registered),)
        operands = [_dispatch.to_value(x, attachment) for x in inputs]
        values = _dispatch.dispatch(attachment, ops.control.call, attrs, operands)
        del operands
        outputs = [TensorHandle(Cell(value)) for value in values]
        for index in reversed(self.updated):
            new, argument = outputs.pop(), arrays[index]
            if isinstance(argument, np.ndarray):
                argument[...] = new.resolve()
            elif isinstance(argument, TensorHandle) and argument._spec.form == specs.ARRAY:
                argument[...] = new
            else:  # a scalar, which nothing can change
                arrays[index] = new
        for position, index in self.returned_arguments.items():
            outputs[position] = arrays[index]
        return self.rebuild(outputs)


def _check_unshared(index: int, inputs: Sequence[Any]) -> None:
    """The trace took its inputs for separate arrays."""
    x = inputs[index]
    for other in (*inputs[:index], *inputs[index + 1 :]):
        if isinstance(x, TensorHandle) and isinstance(other, TensorHandle):
            is_shared = x._cell is other._cell
        else:
            is_local = isinstance(x, np.ndarray) and isinstance(other, np.ndarray)
            is_shared = is_local and np.may_share_memory(x, other)
        if is_shared:
            raise UnsupportedError(
                f"the function updates array argument {index}, which shares its data with "
                "another input: pass a copy"
            )


def _key(x: Any) -> Hashable:
    """What a trace depends on: an array's shape and dtype, and anything else's value."""
    if isinstance(x, _ARRAYS):
        return x.shape, x.dtype
    return _static_key(x)


def _static_key(x: Any) -> Hashable:
    if isinstance(x, tuple):
        return type(x), tuple(map(_static_key, x))
    if not isinstance(x, Hashable):
        raise InvalidTypeError(
            "a traced function takes arrays and hashable constants as separate arguments; "
            f"it cannot take a {type(x).__name__} here"
        )
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they trace differently.
    return type(x), repr(x) if isinstance(x, float | complex | np.generic) else x


class TracedFunction:
    """What `tt.function` returns."""

    def __init__(self, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._name: str = getattr(body, "__name__", type(body).__name__)
        self._traces: collections.OrderedDict[Hashable, _Trace] = collections.OrderedDict()
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values())
        target = _dispatch.find_target(arguments)
        if not isinstance(target, Attachment):  # called from another function: it is inlined
            return self._body(*args, **kwargs)
        target.check_usable()
        key = (target.link.welcome.attachment, tuple(kwargs), *map(_key, arguments))
        with self._lock:
            trace = self._traces.get(key)
            if trace is None:
                trace = self._traces[key] = self._record(target, args, kwargs)
                if len(self._traces) > _MAX_TRACES:
                    self._traces.popitem(last=False)
            self._traces.move_to_end(key)
        return trace.call(target, [x for x in arguments if isinstance(x, _ARRAYS)])

    def _record(self, attachment: Attachment, args: Any, kwargs: Any) -> _Trace:
        if any(isinstance(x, TensorSpec) for x in (*args, *kwargs.values())):
            raise InvalidTypeError("a call takes arrays; give TensorSpecs to .trace()")
        graph = Graph(self._name, may_capture=True, attachment=attachment)
        trace = _Trace(graph, self._body, args, kwargs)
        trace.registered = attachment.context._library.register_privately(trace.definition, trace)
        return trace

    def trace(self, *specs: Any, **keyword_specs: Any) -> FunctionDef:
        """The function's definition, for arguments like these TensorSpecs or arrays.

        The new value of each argument that the function updates follows its results.
        """
        graph = Graph(self._name, may_capture=True)
        return _Trace(graph, self._body, specs, keyword_specs).definition

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def function(body: Callable[..., Any], /) -> TracedFunction:
    """Makes `body` run on the server as one op. Use it as a decorator.

    The Python runs once for each signature: the shapes and dtypes of the array arguments,
    and the values of the others.
    """
    if not callable(body):
        raise InvalidTypeError(f"tt.function takes a function, not {type(body).__name__}")
    return TracedFunction(body)
