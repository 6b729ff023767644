"""One recording of a Python function, and how a call of it stands in for running the Python."""

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._array.variable import Variable, snapshot
from teletensor._core import dispatch, sharing
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell, DeferredView, Target, Value, VariableCell, View
from teletensor._handles import views
from teletensor._handles.apply import find_target, read, upload
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import program
from teletensor._tracing.definition import TensorSpec
from teletensor._tracing.edits import Before, Edits
from teletensor._tracing.graph import Graph
from teletensor._tracing.purity import Doubt
from teletensor._tracing.python import ARRAYS, is_numeric, run_body, site_of
from teletensor._tracing.watching import Watch, traced_within
from teletensor_protocol import dtypes, layout, ops, specs
from teletensor_protocol.errors import UnsupportedError, translating
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec

_CONSTANT_RESULTS = (type(None), str, bytes, np.dtype, type)
_LAYOUT_ATTRIBUTES = frozenset(("strides", "flags", "may_share_memory", "shares_memory"))
_RESHAPES = Doubt("changes the shape of an argument in place", "return the reshaped array")
_STORES = Doubt("stores a new object in an argument", "return arrays instead")


def is_scalar(x: Any) -> bool:
    return isinstance(x, np.generic) or (isinstance(x, TensorHandle) and views.is_scalar(x))


def is_parameter(x: Any) -> bool:
    """A variable is captured instead: the function may also reach it by another way."""
    return isinstance(x, ARRAYS) and not isinstance(x, Variable)


def order_of(x: Any) -> Ints | None:
    """The order of an array's axes in memory, which decides how its sums round."""
    if isinstance(x, TensorHandle):
        return x._spec.order if views.infer_shape(x) else None
    return (isinstance(x, np.ndarray) and specs.order_of(x)) or tuple(range(x.ndim))


def _parameter_spec(x: Any, *, keeps_order: bool) -> Spec:
    order = order_of(x) if keeps_order and not isinstance(x, TensorSpec) else None
    with translating("a function's argument"):
        spec = specs.dense(x.shape, None if x.dtype is None else dtypes.canonical(x.dtype), order)
    return spec._replace(form=specs.NUMPY_SCALAR) if is_scalar(x) else spec


def as_result(x: Any, target: Target) -> Any:
    if isinstance(x, (TensorHandle, *_CONSTANT_RESULTS)):
        return snapshot(x)
    if not is_numeric(x):
        raise UnsupportedError(
            "a traced function returns arrays, numbers, strings and None, in any nest of tuples, "
            f"lists and dicts; it cannot return a {type(x).__name__}"
        )
    with translating("the function's result"):
        return TensorHandle(Cell(upload(x, target)))


class Recording:
    """Runs the Python on a copy of its arguments, with dense stand-ins for their arrays.

    With `captures`, handles go in as they are, so the recording fits only this call.
    """

    def __init__(
        self,
        graph: Graph,
        body: Callable[..., Any],
        leaves: list[Any],
        structure: _tree.Structure,
        watch: Watch | None,
        *,
        captures: bool = False,
    ) -> None:
        self.graph = graph
        self.captures_handles = captures
        self.given = [x for x in leaves if captures and isinstance(x, TensorHandle)]
        self.parameters: list[Cell] = []
        site, stand_ins = site_of(body), []

        def stand_in(x: Any) -> Any:
            is_captured = captures and isinstance(x, TensorHandle)
            if is_captured or not (is_parameter(x) or isinstance(x, TensorSpec)):
                return x
            spec = _parameter_spec(x, keeps_order=graph.device_target is not None)
            self.parameters.append(Cell(graph.add_parameter(spec, site)))
            stand_ins.append(TensorHandle(self.parameters[-1]))
            return stand_ins[-1]

        args, kwargs = arguments = _tree.unflatten(structure, [stand_in(x) for x in leaves])
        initial, before = [cell.value for cell in self.parameters], Before(arguments)
        self.specs = [value.spec for value in initial]
        with graph.tracing():
            returned = watch.run(body, *args, **kwargs) if watch else run_body(body, args, kwargs)
            self.results, self.structure = _tree.flatten(returned)
            self.results = [as_result(x, graph) for x in self.results]
        self.updated = [i for i, cell in enumerate(self.parameters) if cell.value is not initial[i]]
        self.edits = Edits(before, watch.reaches if watch else lambda _: False)
        self.doubts = [*(watch.doubts if watch else ()), *[_STORES] * bool(self.edits.objects)]
        kept = [*(watch.kept if watch else ()), *traced_within(self.edits.objects)]
        self.kept = [
            x for x in kept if x._cell.value.owner is graph or x._cell.value.owner.has_data
        ]
        self.reads_layout = watch is not None and watch.names_any(_LAYOUT_ATTRIBUTES)
        pairs = zip(stand_ins, self.parameters, strict=True)
        is_reshaped = any(x._cell is not cell or x._view is not None for x, cell in pairs)
        self.obstacle = _RESHAPES if is_reshaped else graph.find_obstacle()

    def values(self, outputs: Sequence[Any]) -> list[Value]:
        """Those of the handles among `outputs`, and then the new ones of updated arguments."""
        with self.graph.tracing():
            values = [read(x, self.graph) for x in outputs if isinstance(x, TensorHandle)]
        return [*values, *(self.parameters[i].value for i in self.updated)]


def _constant(x: Any, sources: list[TensorHandle]) -> Any:
    return x


def _captured(x: TensorHandle, sources: list[TensorHandle]) -> TensorHandle:
    return TensorHandle(x._viewed_cell(), x._view, x._read_only)


def _same_view(recorded: TensorHandle, index: int, sources: list[TensorHandle]) -> TensorHandle:
    """The view of a source that `recorded` is of its own cell."""
    source, window = sources[index], recorded._view
    if isinstance(window, View):
        if window.part is not None:
            source = views.part_of(window.part, source)
        source = views.view(source, window.spec.shape, window.spec.strides, window.offset)
        source._read_only = source._read_only or recorded._read_only
    return source


def are_like_stand_ins(leaves: Sequence[Any], *, have_specs: bool) -> bool:
    """Whether the handles among them are dense, and share no data."""
    handles = [x for x in leaves if isinstance(x, TensorHandle) and is_parameter(x)]
    return len({x._cell for x in handles}) == len(handles) and all(
        type(x._cell) is Cell and _is_dense(x, None if have_specs else x._spec.order)
        for x in handles
    )


def _is_dense(x: TensorHandle, order: Ints | None) -> bool:
    """In that order of its axes. None is row-major."""
    if not views.infer_shape(x):
        return False
    shape, strides = x._spec.shape, x._spec.strides
    if order is not None:
        shape, strides = (tuple([sizes[axis] for axis in order]) for sizes in (shape, strides))
    return layout.is_row_major(shape, strides)


class CompiledTrace:
    """A finished recording, with what it takes to give a call NumPy's views.

    The server's results are separate arrays. So a result that shares data with an input or
    another result is made here, as the same view of that array.
    """

    def __init__(self, recording: Recording) -> None:
        graph = recording.graph
        self.updated = recording.updated
        self._structure = recording.structure
        self.edits = recording.edits
        self.captures_handles = recording.captures_handles
        self._given = recording.given
        # What the Python has stored is computed as its results are.
        self._kept, self._count = recording.kept, len(recording.results)
        results = [*recording.results, *self.edits.arrays, *self._kept]
        uses = collections.Counter(x._cell for x in results if is_numeric(x))
        # Positions among a call's arguments, followed by its outputs.
        sources = {cell: index for index, cell in enumerate(recording.parameters)}
        outputs: list[TensorHandle] = []
        self._results: list[Callable[[list[TensorHandle]], Any]] = []
        self._depends_on_layout = graph.has_updates or recording.reads_layout
        self._sees_sharing = graph.has_tape or recording.reads_layout
        self._orders = [spec.order for spec in recording.specs]
        for x in results:
            is_placed = is_numeric(x) and not isinstance(x._view, DeferredView)
            if not is_numeric(x):
                self._results.append(functools.partial(_constant, x))
            elif is_placed and x._cell.value.owner.has_data:
                self._results.append(functools.partial(_captured, x))
            elif is_placed and (
                x._cell in sources or (uses[x._cell] > 1 and not views.is_scalar(x))
            ):
                if x._cell not in sources:
                    sources[x._cell] = len(recording.parameters) + len(outputs)
                    outputs.append(TensorHandle(x._cell))
                self._results.append(functools.partial(_same_view, x, sources[x._cell]))
                self._depends_on_layout |= x._view is not None
            else:
                self._results.append(operator.itemgetter(len(recording.parameters) + len(outputs)))
                outputs.append(x)
        # The specs that views were recorded on, and scalars, which rules cannot always tell.
        self._fixed_specs = [
            (index, x._spec)
            for index, x in enumerate(outputs)
            if x._spec.is_known and ((x._cell in sources and x._view is None) or views.is_scalar(x))
        ]
        # Variables that the Python made and kept. This call gives them their values, and the
        # next has to be traced again, since it will find them there.
        self.new_states = graph.surviving_states()
        values = recording.values([*outputs, *self.new_states])
        self._captures = list(map(TensorHandle, graph.captured()))
        self._updated_captures = list(map(TensorHandle, graph.updated()))
        self._captures_elsewhere = any(
            x._cell.value.owner is not graph.device_target for x in self._captures
        )
        self._reads, self._checks = list(graph.reads.items()), graph.checks
        self.function = graph.compile(values)
        self._attrs = (("function", self.function),)
        has_effects = (
            self.updated
            or self._updated_captures
            or self.new_states
            or self.edits.exist
            or self._kept
        )
        is_flat = self._structure == (tuple, None, None, (None,) * len(outputs))
        # Most calls need none of what follows an op with effects or views.
        self.is_plain = (
            not (has_effects or self._depends_on_layout or self._fixed_specs or self._sees_sharing)
            and ((is_flat or self._structure is None) and len(outputs) == len(self._results))
            and len(sources) == len(recording.parameters)
        )

    def is_current(self) -> bool:
        """False if a handle whose value the Python fetched has changed, or a callee has."""
        if self._checks and not all(check() for check in self._checks):
            return False
        return not self._reads or all(cell.value.id == seen for cell, seen in self._reads)

    def holds_for(self, arguments: Sequence[TensorHandle]) -> bool:
        """False if the Python would find other views among these than among its stand-ins."""
        if self._depends_on_layout and not all(map(_is_dense, arguments, self._orders)):
            return False
        if self._sees_sharing and arguments:
            cells = [x._cell for x in (*arguments, *self._captures)]
            if len(set(cells)) < len(cells) or any(
                isinstance(x._cell, VariableCell) for x in arguments
            ):
                return False
        if not (self.updated or self._updated_captures):
            return True
        uses = collections.Counter(
            sharing.storage_of(x._cell) for x in (*arguments, *self._captures)
        )
        return all(uses[sharing.storage_of(x._cell)] == 1 for x in self._updated_by(arguments))

    def _updated_by(self, arguments: Sequence[TensorHandle]) -> list[TensorHandle]:
        return [*[arguments[index] for index in self.updated], *self._updated_captures]

    def call_plainly(self, device_target: DeviceTarget, arguments: list[TensorHandle]) -> Any:
        inputs = arguments + self._captures
        target = find_target(inputs) if self._captures_elsewhere else device_target
        operands = [read(x, target) for x in inputs]
        values = dispatch.dispatch(target, ops.control.call, self._attrs, operands)
        results = tuple(map(TensorHandle, map(Cell, values)))
        return results if self._structure else results[0]

    def call(
        self, device_target: DeviceTarget, arguments: list[TensorHandle], nodes: Sequence[Any]
    ) -> Any:
        """`nodes` are those of the call's arguments, if the function edits them."""
        inputs = [*arguments, *self._captures]
        target = find_target([*self._given, *inputs]) if self._captures_elsewhere else device_target
        outputs = program.call(target, self.function, inputs, self._updated_by(arguments))
        for state in reversed(self.new_states):
            state._cell.value = outputs.pop()._cell.value
        for index, spec in self._fixed_specs:
            outputs[index]._cell.value.spec = spec
        sources = [*arguments, *outputs]
        results = [make(sources) for make in self._results]
        if self.edits.exist or self._kept:
            stored = results[self._count :]
            self.edits.apply(nodes, stored)
            for x, actual in zip(self._kept, stored[len(self.edits.arrays) :], strict=True):
                x._rebind(actual)
        return _tree.unflatten(self._structure, results)
