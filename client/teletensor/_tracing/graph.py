"""The target that records ops as a function's nodes."""

import contextlib
import gc
import hashlib
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from teletensor._core import dispatch, handlers
from teletensor._core.device import Device
from teletensor._core.device_target import DeviceTarget, PlacementPriority
from teletensor._core.operands import check_scalars, errors_of, specs_of
from teletensor._core.scope import active_device
from teletensor._core.values import Cell, Operand, Target, Value
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import program
from teletensor._tracing.definition import FunctionDef, Provenance
from teletensor._tracing.program import Program
from teletensor._tracing.purity import Doubt
from teletensor._tracing.python import run_body
from teletensor._transport import sites
from teletensor._transport.sites import BodySites, Site
from teletensor_protocol import functions, ops, specs, tensors
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    StateError,
    quote,
)
from teletensor_protocol.functions import Function, Node, Ref
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import data_pb2

T = TypeVar("T")

_MAX_CONSTANT_BYTES = 4096  # a larger local array is uploaded, once for all functions
_REMEDY = (
    "Use tt.cond or tt.while_loop in place of if and while, and an index array in place of a slice "
    "that moves. Make local arrays that it meets with tt.zeros, tt.asarray or np.stack"
)
_REMEDY_AFTERWARDS = "Return it from the function, or from its branch of tt.cond"


def _chooses(device: str) -> Doubt:
    return Doubt(f"chooses the device {device}", "put `with tt.device(...)` around the call")


class _Capture(NamedTuple):
    parameter: Value
    shadow: Cell


class Graph:
    """As a context manager it is closed at the end of the block, finished or not."""

    has_data = takes_windows = False
    plans = None
    priority = PlacementPriority.PLAIN

    def __init__(self, name: str, outer: Target | None = None, *, may_capture: bool = True) -> None:
        """`outer` is where the function will be called, if that is known."""
        functions.check_name(name)
        self.name = name
        self.free: Callable[[int], object] = abs  # there is nothing to free
        self.is_open = True
        self.has_updates = False  # of arrays that can have views
        self.has_tape = False  # which knows arrays by their cells
        self.device_target = (
            outer if isinstance(outer, DeviceTarget) else None
        )  # where it will be called
        self._enclosing: list[Graph] = []
        # The id of each value that was fetched while tracing, by its cell.
        self.reads: dict[Cell, int] = {}
        self.checks: list[Callable[[], bool]] = []  # on what else it took from its context
        self.obstacle: Doubt | None = None  # what the Python does that one op cannot
        self.names_its_device = False
        self._scope = active_device.get()  # around the call
        if isinstance(outer, Graph):
            self.device_target, self.reads, self.checks = (
                outer.device_target,
                outer.reads,
                outer.checks,
            )
            self._enclosing = [*outer._enclosing, outer]
        if len(self._enclosing) > functions.MAX_CALL_DEPTH:
            raise LimitError(
                f"branches and loops nest more than {functions.MAX_CALL_DEPTH} deep. Both branches "
                "of a cond are traced, so a function cannot call itself in one: use tt.while_loop"
            )
        self._may_capture = may_capture
        self._parameters: list[Value] = []
        self._captures: dict[Cell, _Capture] = {}
        self._constants: dict[object, Value] = {}
        self._states: list[weakref.ref[TensorHandle]] = []
        self._nodes: list[Node] = []
        self._refs: list[Ref] = []  # by a value's id
        self._sites: dict[str, Site] = {}  # by the name of a node or parameter

    @property
    def device_name(self) -> str:
        return "cpu:0" if self.device_target is None else self.device_target.name

    def __enter__(self) -> "Graph":
        return self

    def __exit__(self, *exception: object) -> None:
        """A handle that leaks then keeps no array alive."""
        self.is_open = False
        self._parameters, self._captures, self._constants, self._nodes = [], {}, {}, []

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Takes all of this thread's ops. A tape outside sees only the call."""
        trace, tapes = dispatch.active_trace.set(self), dispatch.active_tapes.set(())
        try:
            yield
        finally:
            dispatch.active_trace.reset(trace)
            dispatch.active_tapes.reset(tapes)

    @contextlib.contextmanager
    def private_updates(self) -> Iterator[None]:
        """For code that updates only its own temporaries, whatever their memory order."""
        had_updates = self.has_updates
        yield
        self.has_updates = had_updates

    # ---- As a target

    def explain(self, value: Value, problem: str) -> str:
        name = self._refs[value.id].name
        remedy = _REMEDY if self.is_open else _REMEDY_AFTERWARDS
        if self.is_open and name.startswith("input_") and value.spec.shape == ():
            remedy += ". NumPy's scalars are traced too: pass a Python number to make one static"
        return (
            f"this handle {problem}. It was made at {sites.describe(self._sites[name])} "
            f"({name}), while the function {quote(self.name)} was traced or built. {remedy}"
        )

    def check_usable(self, value: Value | None = None) -> None:
        if not self.is_open:
            raise StateError(
                f"the function {quote(self.name)} is finished"
                if value is None
                else self.explain(value, "belongs to a function that is finished")
            )

    def _value(self, ref: Ref, spec: Spec) -> Value:
        self._refs.append(ref)
        return Value(self, len(self._refs) - 1, spec)

    def _input(self, name: str, spec: Spec, site: Site | None = None) -> Value:
        self.check_usable()
        self._sites[name] = site or sites.caller(1)
        return self._value(Ref(name, 0), spec)

    def add_parameter(self, spec: Spec, site: Site | None = None) -> Value:
        self._parameters.append(self._input(f"input_{len(self._parameters)}", spec, site))
        return self._parameters[-1]

    def submit(self, op: Op, attrs: Attrs, operands: Sequence[Operand]) -> list[Value]:
        if not self.is_open:
            self.check_usable(next((x for x in operands if isinstance(x, Value)), None))
        name = f"{op.name}_{len(self._nodes)}"
        outputs = op.infer(specs_of(operands), attrs)
        if (scope := active_device.get()) is not self._scope and scope is not None:
            self.note_device(scope)
        if handlers.would_catch(errors_of(op, attrs, operands), below=run_body.__code__):
            what = f"has a handler for an error of {op.name}, which comes after it has returned"
            self.obstacle = Doubt(what, "catch the error around the call")
        if int in map(type, operands):
            check_scalars(op, attrs, operands)
        inputs = tuple([self._refs[x.id] if isinstance(x, Value) else x for x in operands])
        self._nodes.append(Node(name, op, attrs, inputs))
        self._sites[name] = sites.caller(1)
        return [self._value(Ref(name, index), spec) for index, spec in enumerate(outputs)]

    def put(self, array: Array, dtype: DType) -> Value:
        spec = specs.spec_of(array, dtype)
        stored = np.ascontiguousarray(array.transpose(spec.order), dtype)
        key = spec, hashlib.sha256(stored.reshape(-1).view(np.uint8).data).digest()
        if key in self._constants:
            value = self._constants[key]
        elif self.device_target is not None and spec.nbytes > _MAX_CONSTANT_BYTES:
            cell = self.device_target.constants.get(key) or Cell(
                self.device_target.put(array, dtype)
            )
            self.device_target.constants[key] = cell
            value = self.adopt(cell).value
        else:
            attrs = (("value", array.astype(dtype)),)
            [value] = dispatch.unobserved(self, ops.creation.constant, attrs, ())
        self._constants[key] = value
        return value.alias(value.spec, None)  # to a tape, each upload is an array of its own

    def infer_shape(self, value: Value) -> None:
        """There is nothing to learn before the function is called."""

    def adopt(self, cell: Cell) -> Cell:
        """A captured cell becomes a last parameter, and is read at each call."""
        if cell in self._captures:
            return self._captures[cell].shadow
        value, owner = cell.value, cell.value.owner
        owner.check_usable(value)
        if not owner.has_data and owner not in self._enclosing:
            raise InvalidValueError(owner.explain(value, "was made for another function"))
        if not self._may_capture:
            raise InvalidValueError(
                "a FunctionBuilder cannot use a context's handles: add a parameter for each, "
                "or pass a NumPy array"
            )
        owner.infer_shape(value)
        parameter = self._input(f"capture_{len(self._captures)}", value.spec)
        self._captures[cell] = _Capture(parameter, cell.shadow(parameter))
        return self._captures[cell].shadow

    def atomic(self, work: Callable[[], T]) -> T:
        return work()

    in_place = atomic

    def rebind(self, cell: Cell, value: Value) -> None:
        cell.value = value
        self.has_updates |= type(cell) is Cell

    # ---- What the Python did besides ops

    def note_read(self, cell: Cell) -> None:
        """A context's handle is fetched, so the function holds only until that changes."""
        for graph in (*self._enclosing, self):
            if cell in graph._captures and graph._is_updated(cell):
                value = graph._captures[cell].shadow.value
                raise InvalidTypeError(graph.explain(value, "has no value to read"))
        self.reads.setdefault(cell, cell.value.id)
        if cell.shared_key:
            self.note_volatile(cell)

    def note_volatile(self, cell: Cell) -> None:
        """Another client can change what the Python has seen, so the function holds only once."""
        self.reads[cell] = 0  # no value has this id

    def note_device(self, name: str) -> None:
        """The Python has chosen a device, though all of a function runs on one."""
        chosen = name._target if isinstance(name, Device) else None
        if isinstance(chosen, Graph):  # that of a traced array
            return
        if chosen is None and self.device_target is not None:
            chosen = self.device_target.home.devices.find(name, self.device_target)
        if chosen is None or chosen is not self.device_target:
            self.obstacle = _chooses(quote(str(name)))
        for graph in (*self._enclosing, self):
            graph.names_its_device = True

    def note_tape(self) -> None:
        for graph in (*self._enclosing, self):
            graph.has_tape = True

    def note_state(self, state: TensorHandle) -> None:
        """A variable or a generator's state was made."""
        self._states.append(weakref.ref(state))

    def surviving_states(self) -> list[TensorHandle]:
        """Those that the Python has kept."""
        if any(state() is not None for state in self._states):
            gc.collect()
        return [x for state in self._states if (x := state()) is not None]

    def find_obstacle(self) -> Doubt | None:
        """A call may follow a captured array away from the device that the Python has named."""
        owners = (cell.value.owner for cell in self._captures)
        if self.names_its_device and any(
            x.has_data and x is not self.device_target for x in owners
        ):
            return self.obstacle or _chooses(quote(str(self.device_name)))
        return self.obstacle

    def _is_updated(self, cell: Cell) -> bool:
        return self._captures[cell].shadow.value is not self._captures[cell].parameter

    def captured(self) -> list[Cell]:
        return list(self._captures)

    def updated(self) -> list[Cell]:
        """The captured cells that the function gives new values."""
        return list(filter(self._is_updated, self._captures))

    # ---- The result

    def prune(self, results: Sequence[Value]) -> list[int]:
        """Drops the nodes and parameters that the results do not need. Lists those kept."""
        needed = {self._refs[value.id].name for value in results}
        for node in reversed(self._nodes):
            if node.name in needed:
                needed.update(x.name for x in node.inputs if isinstance(x, Ref))
        self._nodes = [node for node in self._nodes if node.name in needed]
        kept = [i for i, x in enumerate(self._parameters) if self._refs[x.id].name in needed]
        self._parameters = [self._parameters[i] for i in kept]
        return kept

    def finish(
        self,
        results: Sequence[Value],
        captured: Sequence[Cell] | None = None,
        updated: Collection[Cell] | None = None,
    ) -> FunctionDef:
        """The definition that takes the parameters and then the `captured` cells' values, and
        gives the results and then the new values of the `updated` ones.
        """
        self.check_usable()
        captured = self.captured() if captured is None else captured
        updated = self.updated() if updated is None else updated
        shadows = {cell: self.adopt(cell) for cell in captured}
        self.is_open = False
        message = data_pb2.FunctionDef(name=self.name, version=functions.FORMAT_VERSION)
        for value in (*self._parameters, *(self._captures[cell].parameter for cell in captured)):
            name = self._refs[value.id].name
            message.parameters.add(name=name, spec=tensors.encode_spec(value.spec))
        functions.write_nodes(message, self._nodes)
        outputs = (*results, *(shadows[cell].value for cell in updated))
        message.results.extend(str(self._refs[value.id]) for value in outputs)
        callee_sites: BodySites = {}
        for callee in self._callees():
            callee_sites |= callee.sites if isinstance(callee, Program) else {}
        handles = [list(map(TensorHandle, cells)) for cells in (captured, updated)]
        node_sites = {node.name: self._sites[node.name] for node in self._nodes}
        return FunctionDef(message, Provenance(handles[0], handles[1], node_sites, callee_sites))

    def _callees(self) -> list[Function]:
        calling = (node for node in self._nodes if node.op.takes_function)
        return list(dict.fromkeys(x for node in calling for x in functions.named_in(node.attrs)))

    def compile(
        self,
        results: Sequence[Value],
        captured: Sequence[Cell] | None = None,
        updated: Collection[Cell] | None = None,
    ) -> Program:
        """As `finish`, for a function that no user will see."""
        registered: dict[str, Function] = {}
        for callee in self._callees():
            registered |= callee.registered_callees if callee.is_private else {callee.name: callee}
        return program.private(self.finish(results, captured, updated), registered)
