"""`tt.function`: runs Python once to record its ops, and then has the server run them whole."""

import collections
import copy
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from teletensor import _tree
from teletensor._core import dispatch, errstate
from teletensor._core.place import Place
from teletensor._core.values import Cell
from teletensor._functions.definition import FunctionDef, TensorSpec
from teletensor._functions.graph import Graph
from teletensor._functions.python import name_of
from teletensor._functions.recording import Recording, Trace, is_parameter, is_scalar
from teletensor._functions.signature import InputSignature, is_known_by_identity, key_of
from teletensor._functions.watching import Watch
from teletensor._gradients import registry
from teletensor._handles.handle import TensorHandle
from teletensor._handles.variable import snapshot
from teletensor._notebook import Displayed, cards, listings
from teletensor_protocol import specs
from teletensor_protocol.errors import InvalidTypeError, UnsupportedError, translating

_MAX_TRACES = 64
_HANDLE = frozenset([TensorHandle])


class _Cached(NamedTuple):
    trace: Trace
    watch: Watch
    anchors: list[Any]  # on the arguments whose ids are in its key


_Cache = collections.OrderedDict[Hashable, _Cached]


def _upload(x: Any, attachment: Place) -> Any:
    if not isinstance(x, np.ndarray | np.generic):
        return x
    with translating("a function's argument"):
        value = dispatch.upload(x, attachment)
    if is_scalar(x):
        value.spec = specs.computed((), value.spec.dtype)
    return TensorHandle(Cell(value))


@functools.lru_cache
def _positional(count: int) -> _tree.Structure:
    return _tree.flatten(((0,) * count, {}))[1]


def _anchor(x: Any, cache: _Cache, key: Hashable) -> Any:
    """Drops the trace when x goes, so that a method's trace does not outlive its object."""
    weak_cache = weakref.ref(cache)

    def drop(_: object) -> None:
        if (traces := weak_cache()) is not None:
            traces.pop(key, None)

    try:
        return weakref.ref(x, drop)
    except TypeError:
        return x  # then its id cannot come to mean another object


class TracedFunction(Displayed):
    """What `tt.function` returns."""

    def __init__(
        self,
        body: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        *,
        watches: bool = True,
    ) -> None:
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._name = name_of(body)
        self._signature = None if input_signature is None else InputSignature(input_signature, body)
        self._watches = watches
        self._bound: tuple[Any, ...] = ()  # a method's object
        self._traces: _Cache = collections.OrderedDict()
        self._lock = threading.RLock()
        self._spent = [False]  # whether the last trace served one call only

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Traces the Python if it has to, and queues the function as one op."""
        is_simple = not (kwargs or self._signature or self._bound)
        if is_simple and _HANDLE.issuperset(map(type, args)):  # then there is no nest to take apart
            target = dispatch.find_target(args)
            if isinstance(target, Place):
                leaves, structure = list(args), _positional(len(args))
                trace = self._trace_for(target, leaves, structure)
                if trace.is_plain:
                    return trace.call_plainly(target, leaves)
                return self._call(trace, target, leaves, structure)
        abstract = None
        if self._signature is not None:
            args, abstract, kwargs = self._signature.match(self._bound, args, kwargs)
        leaves, structure = _tree.flatten(((*self._bound, *args), kwargs))
        target = dispatch.find_target(leaves)
        if not isinstance(target, Place):  # called from another function: it is inlined
            return self._run_python((*self._bound, *args), kwargs)
        target.check_usable()
        if TensorSpec in map(type, leaves):
            raise InvalidTypeError("a call takes arrays; give TensorSpecs to .trace()")
        traced = leaves if abstract is None else _tree.flatten((self._bound, abstract, kwargs))[0]
        return self._call(self._trace_for(target, traced, structure), target, leaves, structure)

    def _call(
        self, trace: Trace, target: Place, leaves: list[Any], structure: _tree.Structure
    ) -> Any:
        arrays = [x for x in leaves if is_parameter(x)]
        for index in trace.updated:
            if not isinstance(arrays[index], TensorHandle):
                raise UnsupportedError(
                    f"{self._name} updates its array argument {index}, which is a local array: "
                    "pass tt.asarray() of it"
                )
        handles = [x if isinstance(x, TensorHandle) else _upload(x, target) for x in arrays]
        if trace.new_states or trace.holds_for(handles):
            return trace.call(target, handles)
        # Op by op is always right, and does not wait either.
        remote = iter(handles)
        leaves = [next(remote) if is_parameter(x) else x for x in leaves]
        args, kwargs = _tree.unflatten(structure, leaves)
        return self._run_python(args, kwargs)

    def _run_python(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return _tree.map_leaves(snapshot, self._body(*args, **kwargs))

    def _trace_for(self, attachment: Place, leaves: list[Any], structure: _tree.Structure) -> Trace:
        rules = len(registry.REGISTERED)  # a gradient that is taken inside may come out otherwise
        key = (attachment.key, rules, errstate.current(), structure, *map(key_of, leaves))
        with self._lock:
            cached = self._traces.get(key)
            if cached is not None and cached.watch.holds() and cached.trace.is_current():
                self._traces.move_to_end(key)
                return cached.trace
            static = [x for x in leaves if not (is_parameter(x) or isinstance(x, TensorSpec))]
            watch = Watch(self._name, [self._body, *static] if self._watches else [])
            with Graph(self._name, attachment) as graph:
                trace = Trace(Recording(graph, self._body, leaves, structure))
            self._traces.pop(key, None)
            is_reusable = watch.finish(was_spent=self._spent[0])
            self._spent[0] = not is_reusable
            if is_reusable and not trace.new_states:
                anchors = [_anchor(x, self._traces, key) for x in static if is_known_by_identity(x)]
                self._traces[key] = _Cached(trace, watch, anchors)
                if len(self._traces) > _MAX_TRACES:
                    self._traces.popitem(last=False)
            return trace

    def trace(self, /, *specs: Any, **keyword_specs: Any) -> FunctionDef:
        """The function's definition, for arguments like these TensorSpecs or arrays.

        Nests are flattened, and variables are captured. The new values of the arguments that the
        function updates follow its results, and then those of the captured handles.
        """
        if self._signature is not None and not specs:
            specs = self._signature.declared
        leaves, structure = _tree.flatten(((*self._bound, *specs), keyword_specs))
        with Graph(self._name) as graph:
            recording = Recording(graph, self._body, leaves, structure)
            if graph.surviving_states():
                raise UnsupportedError(
                    f"{self._name} makes a variable or generator and keeps it: call it once first"
                )
            return graph.finish(recording.values(recording.results))

    def __get__(self, instance: object, owner: type | None = None) -> "TracedFunction":
        if instance is None or self._bound:
            return self
        method = copy.copy(self)  # it shares the traces
        method._bound = (instance,)
        return method

    def __deepcopy__(self, memo: dict[int, Any]) -> "TracedFunction":
        """A copy of a model traces its own variables."""
        twin = memo[id(self)] = TracedFunction(self._body, watches=self._watches)
        twin._body, twin._bound = copy.deepcopy((self._body, self._bound), memo)
        twin._signature = self._signature
        functools.update_wrapper(twin, twin._body, updated=())
        return twin

    def _card(self) -> cards.Card:
        traces = [x.trace.function.serialized for x in list(self._traces.values())]
        return listings.of_traced(self._name, self._body, traces)

    def _outline(self) -> str:
        return f"<teletensor.function {self._name}>"


@overload
def function(
    body: Callable[..., Any], /, *, input_signature: Sequence[Any] | None = None
) -> TracedFunction: ...


@overload
def function(
    *, input_signature: Sequence[Any] | None = None
) -> Callable[[Callable[..., Any]], TracedFunction]: ...


def function(
    body: Callable[..., Any] | None = None, /, *, input_signature: Sequence[Any] | None = None
) -> Any:
    """Makes `body` run on the server as one op. Use it as a decorator.

    The Python runs once for each signature: the shapes and dtypes of the array arguments, and the
    values of the others. It runs again if a global or closure value that it uses has changed.
    With an `input_signature` of TensorSpecs, one trace serves all arrays that fit them.
    """
    if body is None:
        return functools.partial(function, input_signature=input_signature)
    if not callable(body):
        raise InvalidTypeError(f"tt.function takes a function, not {type(body).__name__}")
    return TracedFunction(body, input_signature)
