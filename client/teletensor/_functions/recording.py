"""One recording of a Python function, and how a call of it stands in for running the Python."""

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._core import dispatch
from teletensor._core.place import Place
from teletensor._core.values import Cell, Pending, Value, VariableCell, View
from teletensor._functions import program
from teletensor._functions.definition import TensorSpec
from teletensor._functions.graph import Graph
from teletensor._functions.python import ARRAYS, is_numeric, site_of
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor._handles.variable import Variable, snapshot
from teletensor_protocol import dtypes, layout, ops, specs
from teletensor_protocol.errors import UnsupportedError, translating
from teletensor_protocol.specs import Spec

_CONSTANT_RESULTS = (type(None), str, bytes, np.dtype, type)


def is_scalar(x: Any) -> bool:
    return isinstance(x, np.generic) or (isinstance(x, TensorHandle) and views.is_scalar(x))


def is_parameter(x: Any) -> bool:
    """A variable is captured instead: the function may also reach it by another way."""
    return isinstance(x, ARRAYS) and not isinstance(x, Variable)


def _parameter_spec(x: Any) -> Spec:
    with translating("a function's argument"):
        spec = specs.dense(x.shape, None if x.dtype is None else dtypes.canonical(x.dtype))
    return spec._replace(form=specs.NUMPY_SCALAR) if is_scalar(x) else spec


def _as_result(x: Any, graph: Graph) -> Any:
    if isinstance(x, (TensorHandle, *_CONSTANT_RESULTS)):
        return snapshot(x)
    if not is_numeric(x):
        raise UnsupportedError(
            "a traced function returns arrays, numbers, strings and None, in any nest of tuples, "
            f"lists and dicts; it cannot return a {type(x).__name__}"
        )
    with translating("the function's result"):
        return TensorHandle(Cell(dispatch.upload(x, graph)))


class Recording:
    """Runs the Python on row-major stand-ins for the arrays among its arguments."""

    def __init__(
        self, graph: Graph, body: Callable[..., Any], leaves: list[Any], structure: _tree.Structure
    ) -> None:
        self.graph = graph
        self.parameters: list[Cell] = []
        site = site_of(body)

        def stand_in(x: Any) -> Any:
            if not (is_parameter(x) or isinstance(x, TensorSpec)):
                return x
            self.parameters.append(Cell(graph.add_parameter(_parameter_spec(x), site)))
            return TensorHandle(self.parameters[-1])

        args, kwargs = _tree.unflatten(structure, [stand_in(x) for x in leaves])
        initial = [cell.value for cell in self.parameters]
        with graph.tracing():
            self.results, self.structure = _tree.flatten(body(*args, **kwargs))
            self.results = [_as_result(x, graph) for x in self.results]
        self.updated = [i for i, cell in enumerate(self.parameters) if cell.value is not initial[i]]

    def values(self, outputs: Sequence[Any]) -> list[Value]:
        """Those of the handles among `outputs`, and then the new ones of updated arguments."""
        with self.graph.tracing():
            read = [dispatch.read(x, self.graph) for x in outputs if isinstance(x, TensorHandle)]
        return [*read, *(self.parameters[i].value for i in self.updated)]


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


class Trace:
    """A finished recording, with what it takes to give a call NumPy's views.

    The server's results are separate arrays. So a result that shares data with an input or
    another result is made here, as the same view of that array.
    """

    def __init__(self, recording: Recording) -> None:
        graph = recording.graph
        self.updated = recording.updated
        self._structure = recording.structure
        uses = collections.Counter(x._cell for x in recording.results if is_numeric(x))
        # Positions among a call's arguments, followed by its outputs.
        sources = {cell: index for index, cell in enumerate(recording.parameters)}
        outputs: list[TensorHandle] = []
        self._results: list[Callable[[list[TensorHandle]], Any]] = []
        self._depends_on_layout = graph.has_updates
        self._has_tape = graph.has_tape
        for x in recording.results:
            is_placed = is_numeric(x) and not isinstance(x._view, Pending)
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
        self._has_strays = any(x._cell.value.owner is not graph.place for x in self._captures)
        self._reads = list(graph.reads.items())
        self.function = graph.compile(values)
        self._attrs = (("function", self.function),)
        has_effects = self.updated or self._updated_captures or self.new_states
        is_flat = self._structure == (tuple, None, None, (None,) * len(outputs))
        # Most calls need none of what follows an op with effects or views.
        self.is_plain = (
            not (has_effects or self._depends_on_layout or self._fixed_specs or self._has_tape)
            and ((is_flat or self._structure is None) and len(outputs) == len(self._results))
            and len(sources) == len(recording.parameters)
        )

    def is_current(self) -> bool:
        """False if a handle whose value the Python fetched has changed."""
        return not self._reads or all(cell.value.id == seen for cell, seen in self._reads)

    def holds_for(self, arguments: Sequence[TensorHandle]) -> bool:
        """False if the Python would find other views among these than among its stand-ins."""
        if self._depends_on_layout and not all(
            views.settle(x) and layout.is_row_major(x.shape, x._spec.strides) for x in arguments
        ):
            return False
        if self._has_tape and arguments:
            cells = [x._cell for x in (*arguments, *self._captures)]
            if len(set(cells)) < len(cells) or any(
                isinstance(x._cell, VariableCell) for x in arguments
            ):
                return False
        if not (self.updated or self._updated_captures):
            return True
        uses = collections.Counter([x._cell for x in (*arguments, *self._captures)])
        return all(uses[x._cell] == 1 for x in self._updated_by(arguments))

    def _updated_by(self, arguments: Sequence[TensorHandle]) -> list[TensorHandle]:
        return [*[arguments[index] for index in self.updated], *self._updated_captures]

    def call_plainly(self, place: Place, arguments: list[TensorHandle]) -> Any:
        inputs = arguments + self._captures
        target = dispatch.find_target(inputs) if self._has_strays else place
        operands = [dispatch.read(x, target) for x in inputs]
        values = dispatch.dispatch(target, ops.control.call, self._attrs, operands)
        results = tuple(map(TensorHandle, map(Cell, values)))
        return results if self._structure else results[0]

    def call(self, place: Place, arguments: list[TensorHandle]) -> Any:
        inputs = [*arguments, *self._captures]
        target = dispatch.find_target(inputs) if self._has_strays else place
        outputs = program.call(target, self.function, inputs, self._updated_by(arguments))
        for state in reversed(self.new_states):
            state._cell.value = outputs.pop()._cell.value
        for index, spec in self._fixed_specs:
            outputs[index]._cell.value.spec = spec
        sources = [*arguments, *outputs]
        return _tree.unflatten(self._structure, [make(sources) for make in self._results])
