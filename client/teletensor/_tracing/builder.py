"""Builds a FunctionDef one op at a time."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from teletensor._core.values import Cell
from teletensor._handles.apply import upload
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.definition import FunctionDef, TensorSpec
from teletensor._tracing.graph import Graph
from teletensor_protocol import specs


class FunctionBuilder:
    """Ops on its parameters, and on their results, are recorded instead of run.

    >>> builder = tt.FunctionBuilder("double")
    >>> x = builder.add_parameter(tt.TensorSpec((None,), tt.float32))
    >>> fdef = builder.finalize(x + x)
    """

    __module__ = "teletensor"

    def __init__(self, name: str = "function") -> None:
        self._graph = Graph(name, may_capture=False)

    def add_parameter(
        self,
        shape: TensorSpec | Sequence[int | None] | None = None,
        dtype: DTypeLike | None = None,
    ) -> TensorHandle:
        """The next parameter, given by a TensorSpec or by a shape and a dtype."""
        spec = shape if isinstance(shape, TensorSpec) else TensorSpec(shape, dtype)
        return TensorHandle(Cell(self._graph.add_parameter(specs.dense(spec.shape, spec.dtype))))

    def finalize(self, *results: Any) -> FunctionDef:
        """Ends the function with these results, given one by one or as a list."""
        if len(results) == 1 and isinstance(results[0], list | tuple):
            results = tuple(results[0])
        return self._graph.finish([upload(x, self._graph) for x in results])
