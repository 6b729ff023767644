"""`tt.function`: runs Python once to record its ops, and then has the server run them whole."""

import collections
import functools
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from teletensor import _dispatch
from teletensor._attachment import Attachment
from teletensor._functions.definition import FunctionDef, TensorSpec
from teletensor._functions.graph import Graph
from teletensor._functions.trace import ARRAYS, Recording, Trace, is_scalar
from teletensor._handle import TensorHandle
from teletensor._values import Cell
from teletensor_protocol import specs
from teletensor_protocol.errors import InvalidTypeError, UnsupportedError, translating

_MAX_TRACES = 64


def _key(x: Any) -> Hashable:
    """What a trace depends on: an array's shape and dtype, and anything else's value."""
    if isinstance(x, ARRAYS):
        return x.shape, x.dtype, is_scalar(x)
    return _static_key(x)


def _static_key(x: Any) -> Hashable:
    if isinstance(x, tuple):
        return type(x), tuple(map(_static_key, x))
    if isinstance(x, TensorSpec):
        raise InvalidTypeError("a call takes arrays; give TensorSpecs to .trace()")
    if isinstance(x, TensorHandle) or not isinstance(x, Hashable):
        raise InvalidTypeError(
            "a traced function takes arrays and hashable constants as separate arguments; "
            f"it cannot take a {type(x).__name__} here"
        )
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they trace differently.
    return type(x), repr(x) if isinstance(x, float | complex | np.generic) else x


def _upload(x: Any, attachment: Attachment) -> Any:
    if not isinstance(x, np.ndarray | np.generic):
        return x
    with translating("a function's argument"):
        value = _dispatch.upload(x, attachment)
    if is_scalar(x):
        value.spec = specs.computed((), value.spec.dtype)
    return TensorHandle(Cell(value))


class TracedFunction:
    """What `tt.function` returns."""

    def __init__(self, body: Callable[..., Any], *, watches: bool = True) -> None:
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._name: str = getattr(body, "__name__", type(body).__name__)
        self._traces: collections.OrderedDict[Hashable, Trace] = collections.OrderedDict()
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        target = _dispatch.find_target(given)
        if not isinstance(target, Attachment):  # called from another function: it is inlined
            return self._body(*args, **kwargs)
        target.check_usable()
        key = (target.link.welcome.attachment, tuple(kwargs), *map(_key, given))
        with self._lock:
            trace = self._traces.get(key)
            if trace is None:
                graph = Graph(self._name, may_capture=True, attachment=target)
                trace = self._traces[key] = Trace(
                    Recording(graph, self._body, args, kwargs), target
                )
                if len(self._traces) > _MAX_TRACES:
                    self._traces.popitem(last=False)
            self._traces.move_to_end(key)

        arrays = [x for x in given if isinstance(x, ARRAYS)]
        for index in trace.updated:
            if not isinstance(arrays[index], TensorHandle):
                raise UnsupportedError(
                    f"{self._name} updates its array argument {index}, which is a local array: "
                    "pass tt.asarray() of it"
                )
        remote = [_upload(x, target) for x in given]
        handles = [x for x in remote if isinstance(x, TensorHandle)]
        if trace.holds_for(handles):
            return trace.call(target, handles)
        # Op by op is always right, and does not wait either.
        return self._body(
            *remote[: len(args)], **dict(zip(kwargs, remote[len(args) :], strict=True))
        )

    def trace(self, *specs: Any, **keyword_specs: Any) -> FunctionDef:
        """The function's definition, for arguments like these TensorSpecs or arrays.

        The new value of each argument that the function updates follows its results.
        """
        recording = Recording(Graph(self._name, may_capture=True), self._body, specs, keyword_specs)
        return recording.finish(recording.results)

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
