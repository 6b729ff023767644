"""One recording of a Python function, and how a call of it stands in for running the Python."""

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _dispatch, _updates, _views
from teletensor._attachment import Attachment
from teletensor._functions.definition import FunctionDef, TensorSpec
from teletensor._functions.graph import Graph
from teletensor._handle import TensorHandle
from teletensor._values import Cell, Pending, View
from teletensor_protocol import dtypes, layout, ops, specs
from teletensor_protocol.errors import UnsupportedError, translating
from teletensor_protocol.functions import Function
from teletensor_protocol.specs import Spec

ARRAYS = (TensorHandle, np.ndarray, np.generic)


def is_scalar(x: Any) -> bool:
    return isinstance(x, np.generic) or (isinstance(x, TensorHandle) and _views.is_scalar(x))


def _parameter_spec(x: Any) -> Spec:
    spec = specs.dense(x.shape, None if x.dtype is None else dtypes.canonical(x.dtype))
    return spec._replace(form=specs.NUMPY_SCALAR) if is_scalar(x) else spec


def _flatten(result: Any) -> tuple[list[Any], Callable[[list[TensorHandle]], Any]]:
    """The arrays in a function's result, and what puts others in their place."""
    if result is None:
        return [], lambda _: None
    is_many = isinstance(result, tuple | list)
    for x in result if is_many else [result]:
        if not isinstance(x, (*ARRAYS, int, float, complex)):
            raise UnsupportedError(
                "a traced function returns an array, a flat tuple or list of them, or None; "
                f"it cannot return a {type(x).__name__}"
            )
    if is_many:
        return list(result), getattr(type(result), "_make", type(result))
    return [result], lambda outputs: outputs[0]


class Recording:
    """Runs the Python on row-major stand-ins for its array arguments."""

    def __init__(self, graph: Graph, body: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.graph = graph
        self.parameters: list[Cell] = []

        def stand_in(x: Any) -> Any:
            if not isinstance(x, (*ARRAYS, TensorSpec)):
                return x
            self.parameters.append(Cell(graph.add_parameter(_parameter_spec(x))))
            return TensorHandle(self.parameters[-1])

        args, kwargs = [stand_in(x) for x in args], {k: stand_in(x) for k, x in kwargs.items()}
        initial = [cell.value for cell in self.parameters]
        token = _dispatch.active_trace.set(graph)
        try:
            results, self.rebuild = _flatten(body(*args, **kwargs))
            with translating("the function's result"):
                self.results = [
                    x
                    if isinstance(x, TensorHandle)
                    else TensorHandle(Cell(_dispatch.upload(x, graph)))
                    for x in results
                ]
        except BaseException:
            graph.is_open = False
            raise
        finally:
            _dispatch.active_trace.reset(token)
        self.updated = [i for i, cell in enumerate(self.parameters) if cell.value is not initial[i]]

    def finish(self, outputs: Sequence[TensorHandle]) -> FunctionDef:
        """The definition that gives these, and then the new values of the updated arguments."""
        values = [_dispatch.read(x, self.graph) for x in outputs]
        return self.graph.finish([*values, *(self.parameters[i].value for i in self.updated)])


def _captured(x: TensorHandle, sources: list[TensorHandle]) -> TensorHandle:
    return x


def _same_view(recorded: TensorHandle, index: int, sources: list[TensorHandle]) -> TensorHandle:
    """The view of a source that `recorded` is of its own cell."""
    source, window = sources[index], recorded._view
    if isinstance(window, View):
        if window.part is not None:
            source = _views.part_of(window.part, source)
        source = _views.view(source, window.spec.shape, window.spec.strides, window.offset)
        source._read_only = source._read_only or recorded._read_only
    return source


class Trace:
    """A recording that is registered, with what it takes to give a call NumPy's views.

    The server's results are separate arrays. So a result that shares data with an input or
    another result is made here, as the same view of that array.
    """

    def __init__(self, recording: Recording, attachment: Attachment) -> None:
        self.updated = recording.updated
        self._rebuild = recording.rebuild
        uses = collections.Counter(x._cell for x in recording.results)
        # Positions among a call's arguments, followed by its outputs.
        sources = {cell: index for index, cell in enumerate(recording.parameters)}
        outputs: list[TensorHandle] = []
        self._results: list[Callable[[list[TensorHandle]], TensorHandle]] = []
        self._depends_on_layout = recording.graph.has_updates
        for x in recording.results:
            if x._cell.value.owner is not recording.graph:
                self._results.append(functools.partial(_captured, x))
            elif not isinstance(x._view, Pending) and (
                x._cell in sources or (uses[x._cell] > 1 and not _views.is_scalar(x))
            ):
                if x._cell not in sources:
                    sources[x._cell] = len(recording.parameters) + len(outputs)
                    outputs.append(TensorHandle(x._cell))
                self._results.append(functools.partial(_same_view, x, sources[x._cell]))
                self._depends_on_layout = True
            else:
                self._results.append(operator.itemgetter(len(recording.parameters) + len(outputs)))
                outputs.append(x)
        # The specs that views were recorded on, and scalars, which rules cannot always tell.
        self._fixed_specs = [
            (index, x._spec)
            for index, x in enumerate(outputs)
            if (x._cell in sources and x._view is None) or _views.is_scalar(x)
        ]
        definition = recording.finish(outputs)
        self._captures = definition._captures
        self.function: Function = attachment.context._library.register_privately(definition, self)

    def holds_for(self, arguments: Sequence[TensorHandle]) -> bool:
        """False if the Python would find other views among these than among its stand-ins."""
        if not self._depends_on_layout:
            return True
        cells = [x._cell for x in (*arguments, *self._captures)]
        return all(layout.is_row_major(x.shape, x._spec.strides) for x in arguments) and all(
            cells.count(cells[index]) == 1 for index in self.updated
        )

    def call(self, attachment: Attachment, arguments: list[TensorHandle]) -> Any:
        for index in self.updated:
            _updates.check_writable(arguments[index])
        attrs = (("function", self.function),)
        outputs = _dispatch.apply_on(
            attachment, ops.control.call, attrs, [*arguments, *self._captures]
        )
        for index in reversed(self.updated):
            arguments[index][...] = outputs.pop()
        for index, spec in self._fixed_specs:
            outputs[index]._cell.value.spec = spec
        sources = [*arguments, *outputs]
        return self._rebuild([make(sources) for make in self._results])
