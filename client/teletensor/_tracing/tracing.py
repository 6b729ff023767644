"""`tt.function`: runs Python once to record its ops, and then has the server run them whole."""

import collections
import copy
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from teletensor import _display, _tree
from teletensor._array.variable import snapshot
from teletensor._core import errstate, scope
from teletensor._core.device import device_of
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell
from teletensor._display import Displayed
from teletensor._handles.apply import find_target, upload
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import edits, naming
from teletensor._tracing.definition import FunctionDef, TensorSpec
from teletensor._tracing.graph import Graph
from teletensor._tracing.guards import Guards
from teletensor._tracing.purity import Doubt, refusal
from teletensor._tracing.python import name_of, user_rules
from teletensor._tracing.recording import (
    CompiledTrace,
    Recording,
    are_like_stand_ins,
    as_result,
    is_parameter,
    is_scalar,
)
from teletensor._tracing.signature import InputSignature, is_known_by_identity, key_of
from teletensor._tracing.watching import Watch
from teletensor._transport import sites
from teletensor_protocol import functions, specs
from teletensor_protocol.errors import InvalidTypeError, UnsupportedError, translating

_MAX_TRACES = 64
_MAX_MISSES = 8
_MAX_WARM_UPS = 4  # traces in a row that only fill caches
_HANDLE = frozenset([TensorHandle])
_KEEPS_STATE = Doubt("makes an array and keeps it", "make that before the first call")
_EDITS = Doubt("changes a list or dict among its arguments", "return the new one")
_REBINDS = _EDITS._replace(remedy="update its arrays in place, as in `w[...] = new`")
_FIRST_CALL = Doubt("makes an array and keeps it", "make that first, or call it once")
_KEEPS = Doubt("makes or looks up an array and keeps it", "do that before `submit`")
_OVERLAPS = Doubt(
    "changes an argument that it also reaches by another way, or that has gaps in memory",
    "use it by one name, or pass a copy",
)


class _Cached(NamedTuple):
    trace: CompiledTrace | None  # with none, the Python runs op by op
    guards: Guards
    containers: frozenset[int]  # the lists and dicts that it reaches other than as arguments
    anchors: list[Any]  # on the arguments whose ids are in its key


class _Invocation(NamedTuple):
    device_target: DeviceTarget
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    leaves: list[Any]
    structure: _tree.Structure


_Cache = collections.OrderedDict[Hashable, _Cached]


def _upload(x: Any, attachment: DeviceTarget) -> Any:
    if not isinstance(x, np.ndarray | np.generic):
        return x
    with translating("a function's argument"):
        value = upload(x, attachment)
    if is_scalar(x):
        value.spec = specs.computed((), value.spec.dtype)
    return TensorHandle(Cell(value))


@functools.lru_cache
def _positional(count: int) -> _tree.Structure:
    return _tree.flatten(((0,) * count, {}))[1]


def _key(device_target: DeviceTarget, leaves: list[Any], structure: _tree.Structure) -> Hashable:
    rules = len(user_rules)  # a gradient that is taken inside may come out otherwise
    return (device_target.key, rules, errstate.current(), structure, *map(key_of, leaves))


def _static(leaves: list[Any]) -> list[Any]:
    return [x for x in leaves if not (is_parameter(x) or isinstance(x, TensorSpec))]


def _rebuilt(arguments: Any, given: Any) -> edits.Before:
    """The lists and dicts that stand for the caller's, once an input signature is applied."""
    originals = set(map(id, _tree.nodes(given)))
    return edits.Before(tuple(x for x in arguments[0] if id(x) not in originals))


def _is_transposed(x: TensorHandle) -> bool:
    order = x._spec.order or ()
    return order != tuple(range(len(order)))


def _is_shared(trace: CompiledTrace, nodes: Sequence[Any], outside: frozenset[int]) -> bool:
    """Whether the Python could see its edit of a list or dict by another way."""
    if not nodes:
        return False
    uses = collections.Counter(map(id, nodes))
    return any(uses[id(x)] > 1 or id(x) in outside for x in trace.edits.targets(nodes))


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
        # For a signature, how many traces in a row have served one call only.
        self._used_once: dict[int, int] = {}
        self._misses = [0]  # calls in a row that have had effects and found no trace

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Traces the Python if it has to, and queues the function as one op."""
        is_simple = not (kwargs or self._signature or self._bound)
        if is_simple and _HANDLE.issuperset(map(type, args)):  # then there is no nest to take apart
            target = find_target(args)
            if isinstance(target, DeviceTarget):
                leaves, structure = list(args), _positional(len(args))
                key = _key(target, leaves, structure)
                cached = self._find(key)
                if cached and (trace := cached.trace):
                    if trace.is_plain:
                        return trace.call_plainly(target, leaves)
                    if trace.holds_for(leaves):
                        return trace.call(target, leaves, ())
                call = _Invocation(target, (args, kwargs), leaves, structure)
                return self._call(call, cached) if cached else self._trace(call, key, leaves)
        abstract, given = None, (args, kwargs)
        if self._signature is not None:
            args, abstract, kwargs = self._signature.match(self._bound, args, kwargs)
        arguments = (*self._bound, *args), kwargs
        leaves, structure = _tree.flatten(arguments)
        target = find_target(leaves)
        rebuilt = () if abstract is None else _rebuilt(arguments, given)
        if not isinstance(target, DeviceTarget):  # called from another function: it is inlined
            result = _tree.map_leaves(snapshot, self._body(*arguments[0], **kwargs))
        elif TensorSpec in map(type, leaves):
            raise InvalidTypeError("a call takes arrays; give TensorSpecs to .trace()")
        else:
            target.check_usable()
            described = None if abstract is None else (self._bound, abstract, kwargs)
            traced = _tree.flatten(described)[0] if described else leaves
            call, key = (
                _Invocation(target, arguments, leaves, structure),
                _key(target, traced, structure),
            )
            cached = self._find(key)
            result = self._call(call, cached) if cached else self._trace(call, key, traced)
        if rebuilt and rebuilt.changed():
            what = "changes a list or dict that its input_signature describes"
            raise refusal(self._name, Doubt(what, "return the new one"))
        return result

    def _find(self, key: Hashable) -> _Cached | None:
        with self._lock:
            cached = self._traces.get(key)
            if cached is None or not cached.guards.hold():
                return None
            if cached.trace is not None and not cached.trace.is_current():
                return None
            self._traces.move_to_end(key)
            self._misses[0] = 0
            return cached

    def _call(self, call: _Invocation, cached: _Cached, effect: Doubt | None = None) -> Any:
        """An `effect` is one that the Python has just had, so it must not run again."""
        trace = cached.trace
        if trace is None:
            return self._run_op_by_op(call)
        arrays = [x for x in call.leaves if is_parameter(x)]
        if trace.captures_handles:
            arrays = [x for x in arrays if not isinstance(x, TensorHandle)]
        for index in trace.updated:
            if not isinstance(arrays[index], TensorHandle):
                raise self._lost_update()
        handles = [
            x if isinstance(x, TensorHandle) else _upload(x, call.device_target) for x in arrays
        ]
        nodes = _tree.nodes(call.arguments) if trace.edits.exist else ()
        # An input signature's stand-ins are row-major, and sums round by the order.
        is_reordered = (
            self._signature and self._watches and not effect and any(map(_is_transposed, handles))
        )
        is_shared = _is_shared(trace, nodes, cached.containers)
        if trace.holds_for(handles) and not (is_shared or is_reordered):
            return trace.call(call.device_target, handles, nodes)
        if effect is not None:
            raise refusal(self._name, _OVERLAPS, effect)
        return self._run_op_by_op(call)

    def _lost_update(self) -> UnsupportedError:
        return UnsupportedError(
            f"{self._name} updates an argument that is a local array: pass tt.asarray() of it"
        )

    def _run_op_by_op(self, call: _Invocation) -> Any:
        """That is always right, and does not wait either. Lists and dicts go in as they are."""
        device_target, uploads = call.device_target, []

        def remote(x: Any) -> Any:
            if isinstance(x, tuple) and _tree.is_nest(x):
                children, structure = _tree.one_level(x)
                return _tree.unflatten(structure, map(remote, children))
            if (handle := _upload(x, device_target)) is not x:
                uploads.append((handle._cell, handle._cell.value.id))
            return handle

        args, kwargs = call.arguments
        args, kwargs = remote(args), {name: remote(x) for name, x in kwargs.items()}
        # Its new arrays have to be made in the context of its arguments.
        is_away = device_target.home is not scope.default_target()
        with scope.device(device_of(device_target) if is_away else scope.active_device.get()):
            returned = self._body(*args, **kwargs)
        if any(cell.value.id != first for cell, first in uploads):
            raise self._lost_update()
        return _tree.map_leaves(lambda x: as_result(x, device_target), returned)

    def _watch(self, leaves: list[Any]) -> Watch | None:
        rules = user_rules.values()
        return Watch([self._body, *_static(leaves), *rules]) if self._watches else None

    def _trace(self, call: _Invocation, key: Hashable, leaves: list[Any]) -> Any:
        """Makes the call by way of a new trace, and decides what later calls will do."""
        # One that adds to a log or a count among its arguments has a new signature each time.
        # It is traced ever more rarely.
        misses = self._misses[0] + 1
        if misses > _MAX_MISSES and misses.bit_count() > 1:
            self._misses[0] = misses
            return self._run_op_by_op(call)
        with self._lock:
            self._traces.pop(key, None)
            # A Python that has effects gets one chance to run, which stand-ins might spoil.
            have_specs = self._signature is not None
            is_usual = not self._watches or are_like_stand_ins(call.leaves, have_specs=have_specs)
            for captures_handles in (False,) if is_usual else (True, False):
                watch, given = self._watch(leaves), call.leaves if captures_handles else leaves
                with Graph(self._name, call.device_target) as graph:
                    recording = Recording(
                        graph, self._body, given, call.structure, watch, captures=captures_handles
                    )
                    trace = CompiledTrace(recording)
                effect = next((x for x in recording.doubts if x.acts), None)
                effect = effect or (_KEEPS_STATE if trace.new_states or recording.kept else None)
                if effect or recording.obstacle:
                    break
            if effect and recording.obstacle:
                raise refusal(self._name, recording.obstacle, effect)
            self._misses[0] = misses if effect or trace.edits.exist else 0
            containers = watch.containers() if watch else frozenset()
            used = _Cached(None if recording.obstacle else trace, Guards(), containers, [])
            self._remember(key, used, recording, watch, leaves)
        trace.is_current()  # one of its checks may raise, for a tape around the call
        nests = edits.containers(_tree.nodes(call.arguments)) if effect else ()
        if watch and effect and any(map(watch.has_changed, nests)):
            raise refusal(self._name, _OVERLAPS, effect)
        return self._call(call, used, effect)

    def _remember(
        self,
        key: Hashable,
        used: _Cached,
        recording: Recording,
        watch: Watch | None,
        leaves: list[Any],
    ) -> None:
        used_once = self._used_once.pop(hash(key), 0) + 1
        trace, doubts = used.trace, recording.doubts
        if trace is not None and (doubts or trace.new_states):
            is_serious = any(x.acts or x.varies for x in doubts)
            may_be_warming_up = trace.new_states or (watch and watch.may_be_warming_up)
            if not doubts or (
                may_be_warming_up and used_once < (2 if is_serious else _MAX_WARM_UPS)
            ):
                if len(self._used_once) >= _MAX_TRACES:
                    self._used_once.clear()
                self._used_once[hash(key)] = used_once
                return
            warnings.warn(
                f"the traced function {self._name} {doubts[0].what}, so from now on its Python "
                f"runs op by op at each call. To have it traced once, {doubts[0].remedy}",
                stacklevel=sites.level(),
            )
            trace = None
        guards = Guards() if not watch else watch.switches() if trace is None else watch.guards()
        static = _static(leaves)
        anchors = [_anchor(x, self._traces, key) if is_known_by_identity(x) else x for x in static]
        self._traces[key] = _Cached(trace, guards, used.containers, anchors)
        if len(self._traces) > _MAX_TRACES:
            self._traces.popitem(last=False)

    def trace(self, /, *specs: Any, **keyword_specs: Any) -> FunctionDef:
        """The function's definition, for arguments like these TensorSpecs or arrays.

        Nests are flattened, and variables are captured. The new values of the arguments that the
        function updates follow its results, and then those of the captured handles.
        """
        if self._signature is not None and not specs:
            specs = self._signature.declared
        leaves, structure = _tree.flatten(((*self._bound, *specs), keyword_specs))
        with Graph(self._name) as graph:
            recording = Recording(graph, self._body, leaves, structure, self._watch(leaves))
            if graph.surviving_states():
                raise UnsupportedError(
                    f"{self._name} makes a variable or generator and keeps it: call it once first"
                )
            varying = (x for x in recording.doubts if x.varies)
            if doubt := recording.obstacle or next(
                varying, _EDITS if recording.edits.exist else None
            ):
                raise UnsupportedError(
                    f"{self._name} {doubt.what}, which a definition cannot do: {doubt.remedy}"
                )
            fdef = graph.finish(recording.values(recording.results))
        arguments = zip(naming.of_arguments(self._body, structure), leaves, strict=True)
        inputs = [name for name, x in arguments if not _static([x])]
        returned = zip(naming.of_leaves(recording.structure), recording.results, strict=True)
        results = [name for name, x in returned if isinstance(x, TensorHandle)]
        results += [inputs[index] for index in recording.updated]
        notes = {functions.PARAMETER_NAMES: inputs, functions.RESULT_NAMES: results}
        fdef.attrs.update({key: names for key, names in notes.items() if any(names)})
        return fdef

    def _as_step(self, target: DeviceTarget, args: tuple[Any, ...]) -> tuple[FunctionDef, Any]:
        """A definition that captures all that this call would use, and the nest of its results."""
        leaves, structure = _tree.flatten(((*self._bound, *args), {}))
        if TensorSpec in map(type, leaves):
            raise InvalidTypeError("a job takes arrays, not TensorSpecs")
        given = [_upload(x, target) for x in leaves]
        uploads = {x._cell for x, old in zip(given, leaves, strict=True) if x is not old}
        with Graph(self._name, target) as graph:
            watch = self._watch(given)
            recording = Recording(graph, self._body, given, structure, watch, captures=True)
            doubts = [recording.obstacle, *(x for x in recording.doubts if x.acts or x.varies)]
            doubts += [_REBINDS] * recording.edits.exist
            doubts += [_KEEPS] * bool(graph.surviving_states() or recording.kept)
            if doubt := next(filter(None, doubts), None):
                raise UnsupportedError(
                    f"{self._name} {doubt.what}, which a job cannot do: {doubt.remedy}"
                )
            if uploads.intersection(graph.updated()):
                raise self._lost_update()
            if any(cell in graph.updated() for cell in graph.reads):
                raise UnsupportedError(
                    f"{self._name} reads the value of an array that it updates, which a job cannot "
                    "do: use tt.cond or np.where in place of `if`"
                )
            results = _tree.unflatten(recording.structure, recording.results)
            return graph.finish(recording.values(recording.results)), results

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

    def _card(self) -> Any:
        traces = [x.trace.function.serialized for x in list(self._traces.values()) if x.trace]
        return _display.traced_function_card(self._name, self._body, traces)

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
    values of the others. It runs again if a global or closure value that it uses has changed. If it
    has effects, or uses what cannot be checked, it runs op by op at each call.
    With an `input_signature` of TensorSpecs, one trace serves all arrays that fit them.
    """
    if body is None:
        return functools.partial(function, input_signature=input_signature)
    if not callable(body):
        raise InvalidTypeError(f"tt.function takes a function, not {type(body).__name__}")
    return TracedFunction(body, input_signature)
