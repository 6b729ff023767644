"""Derives the shapes of a model's outputs from those of its inputs.

A model's own word is not taken, since nothing holds it to that. ONNX's rules give most shapes, but
lose track where a shape is computed as a tensor, as it is all through a transformer. So small
tensors of integers are followed here too, with names for the lengths in them.

What is derived holds if the run succeeds, no input is empty, and axes of one name are equally long.
"""

import collections
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from teletensor_protocol.packs.models import Axes
from teletensor_server.bundled.onnx.graphs import STANDARD_DOMAINS

_MAX_FOLLOWED = 64  # elements
_INT64, _BOOL = onnx.TensorProto.INT64, onnx.TensorProto.BOOL
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Where", "And", "Or", "Equal", "Min", "Max"}
_BROADCASTING |= {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Sum"}
# ONNX's rules and onnxruntime's kernels round these ops' lengths differently.
_WINDOWED = {"MaxPool", "AveragePool", "LpPool", "ConvTranspose"}
_OLDEST_OPSET = 10  # before it, the ops that are followed here took other arguments


def declared(value: Any) -> Axes | None:
    kind = value.optional_type.elem_type if value.HasField("optional_type") else value
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else str(x.dim_param) or None
        for x in kind.tensor_type.shape.dim
    )


def derive(model: Any) -> dict[str, Axes | None]:
    """For the inputs, with a name for each length that is free, and for the outputs."""
    graph, walk = model.graph, _Walk(model)
    defaults = {x.name for x in graph.initializer}
    replaceable = {x.name for x in graph.input} if model.ir_version >= 4 else set()
    for tensor in graph.initializer:
        if tensor.name not in replaceable:
            walk.add_constant(tensor.name, tensor)
    free: set[Any] = set()
    for x in graph.input:
        if x.name not in walk.dtypes and x.type.HasField("tensor_type"):
            axes = declared(x.type)
            if axes and x.name in defaults:  # it may be left out, and so tells of no other input
                axes = tuple(n if isinstance(n, int) else None for n in axes)
            walk.add(x.name, x.type.tensor_type.elem_type, axes)
            free.update(walk.shapes[x.name] or ())
    for node in graph.node:
        walk.visit(node)
    found = {x.name: walk.shapes.get(x.name) for x in (*graph.input, *graph.output)}
    return {
        name: axes and tuple(n if isinstance(n, int) or n in free else None for n in axes)
        for name, axes in found.items()
    }


class _Walk:
    """A length is an int or a name. In a tensor that is followed, None is any other number."""

    def __init__(self, model: Any) -> None:
        self.dtypes: dict[str, int] = {}
        self.shapes: dict[str, Any] = {}
        self._contents: dict[str, Any] = {}  # arrays of objects
        self._constants: dict[str, Any] = {}  # as ONNX's rules take them
        self._caps: dict[Any, Any] = {}  # of a length that is at least 1, a length that is no less
        self._names = (f"\0{n}" for n in itertools.count())
        self._model = model
        self._versions = {_domain(x): x.version for x in model.opset_import}

    def add(self, name: str, dtype: int, axes: Sequence[Any] | None) -> None:
        self.dtypes[name], self.shapes[name] = dtype, None
        if axes is not None:
            self.shapes[name] = tuple(n if _is_length(n) else next(self._names) for n in axes)

    def add_constant(self, name: str, tensor: Any) -> None:
        self.add(name, tensor.data_type, tensor.dims)
        if 0 <= math.prod(tensor.dims) <= _MAX_FOLLOWED and not tensor.external_data:
            self._constants[name] = tensor
            if tensor.data_type == _INT64:
                self._contents[name] = _attempt(
                    lambda: onnx.numpy_helper.to_array(tensor).astype(object)
                )

    def visit(self, node: Any) -> None:
        attrs = _attempt(_attributes, node)
        # A subgraph's shapes are only declared too.
        if attrs is None or not node.output or any(x.HasField("g") for x in node.attribute):
            return
        op, first, is_standard = node.op_type, node.output[0], node.domain in STANDARD_DOMAINS
        if is_standard and op == "Constant" and isinstance(attrs.get("value"), onnx.TensorProto):
            self.add_constant(first, attrs["value"])
            return
        shapes = [self.shapes.get(x) for x in node.input]
        for name, kind in (_attempt(self._by_onnx, node) or {}).items():
            if kind.HasField("tensor_type"):
                axes = _trusted(declared(kind), op, attrs, shapes)
                self.add(name, kind.tensor_type.elem_type, axes)
        if is_standard and first in self.dtypes and self._versions.get("", 0) >= _OLDEST_OPSET:
            contents = [self._contents.get(x) if x else () for x in node.input]
            if (axes := _attempt(self._shape, op, attrs, shapes, contents)) is not None:
                self.add(first, self.dtypes[first], axes)
            self._follow(first, op, attrs, shapes, contents)

    def _by_onnx(self, node: Any) -> Any:
        domain = _domain(node)
        schema = onnx.defs.get_schema(node.op_type, self._versions[domain], domain)
        names = [x for x in node.input if x]
        kinds = {
            x: onnx.helper.make_tensor_type_proto(self.dtypes[x], self.shapes[x]) for x in names
        }
        constants = {x: self._constants[x] for x in names if x in self._constants}
        return onnx.shape_inference.infer_node_outputs(
            schema, node, kinds, constants, opset_imports=list(self._model.opset_import)
        )

    def _follow(self, name: str, op: str, attrs: Any, shapes: Any, contents: Any) -> None:
        axes = self.shapes[name]
        is_small = axes is not None and all(isinstance(n, int) for n in axes)
        if not (is_small and math.prod(axes) <= _MAX_FOLLOWED):
            return
        if self.dtypes[name] in (_INT64, _BOOL):
            found = _attempt(_contents, op, attrs, axes, shapes, contents)
            if found is not None and (found := np.array(found, object)).shape == axes:
                self._contents[name] = found
                if self.dtypes[name] == _INT64 and all(type(n) is int for n in found.flat):
                    self._constants[name] = onnx.helper.make_tensor(name, _INT64, axes, found.flat)

    def _shape(self, op: str, attrs: Any, shapes: Any, contents: Any) -> Any:
        """Of the first result, where more can be said than ONNX's rule does."""
        if op in _BROADCASTING:
            return self._broadcast(*shapes)
        if op == "Expand":
            return self._broadcast(shapes[0], list(contents[1]))
        if op == "ConstantOfShape":
            return list(contents[0])
        if op == "Reshape" and not attrs.get("allowzero"):
            return _reshaped(shapes[0], list(contents[1]))
        if op == "Range" and (contents[0].item(), contents[2].item()) == (0, 1):
            return [contents[1].item()]
        if op == "Slice":
            return self._sliced(list(shapes[0]), *contents[1:])
        return None

    def _broadcast(self, *shapes: Any) -> list[Any]:
        found = []
        for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
            lengths = {n for n in column if n != 1 and self._caps.get(n, 0.5) not in column}
            fixed = [n for n in lengths if isinstance(n, int)]
            found.append(
                fixed[0] if fixed else None if len(lengths) > 1 else next(iter(lengths), 1)
            )
        return found[::-1]

    def _sliced(self, shape: Any, starts: Any, ends: Any, axes: Any = (), steps: Any = ()) -> Any:
        axes, steps = list(axes) or range(len(starts)), list(steps) or [1] * len(starts)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            n, shape[axis] = shape[axis], None
            if all(isinstance(x, int) for x in (n, start, end, step)):
                shape[axis] = len(range(n)[start:end:step]) if step > 0 else None
            elif (start, step) == (0, 1) and end in (n, 2**63 - 1):
                shape[axis] = n
            elif (start, step) == (0, 1) and isinstance(end, str) and isinstance(n, int) and n:
                shape[axis] = next(self._names)  # such as a table of positions, cut to the text
                self._caps[shape[axis]] = end
        return shape


def _is_length(n: Any) -> bool:
    return isinstance(n, str) or (type(n) is int and 0 <= n < 2**63)


def _domain(x: Any) -> str:
    return "" if x.domain in STANDARD_DOMAINS else str(x.domain)


def _attributes(node: Any) -> dict[str, Any]:
    return {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}


def _trusted(axes: Axes | None, op: str, attrs: Any, shapes: Any) -> Axes | None:
    """What ONNX's rule has given, less what onnxruntime may not bear out."""
    if axes is None:
        return None
    squeezes_all = op == "Squeeze" and not (attrs or any(shapes[1:]))
    if squeezes_all and not all(isinstance(n, int) for n in shapes[0] or ()):
        return None  # a free length may be 1
    if op in _WINDOWED and (
        attrs.get("ceil_mode") or attrs.get("auto_pad", b"NOTSET") != b"NOTSET"
    ):
        return (*axes[:2], *[None] * len(axes[2:]))
    return tuple(n or None for n in axes)  # some rules read a free length as 0


def _attempt(function: Callable[..., Any], *args: Any) -> Any:
    """None if it meets something unknown or malformed. onnxruntime is the judge of the latter."""
    try:
        return function(*args)
    except Exception:
        return None


def _reshaped(shape: Any, wanted: list[Any]) -> list[Any]:
    found = [shape[i] if n == 0 else n for i, n in enumerate(wanted)]
    if -1 not in found or shape is None or None in found:
        return found
    size, rest = (math.prod(n for n in x if isinstance(n, int)) for x in (shape, found))
    names = collections.Counter(n for n in shape if isinstance(n, str))
    names.subtract(n for n in found if isinstance(n, str))
    left = list(names.elements())
    if rest and not -names and (not left or (len(left) == 1 and size == -rest)):
        found[found.index(-1)] = left[0] if left else size // -rest
    return found


def _contents(op: str, attrs: Any, axes: Any, shapes: Any, contents: Any) -> Any:
    if op == "Shape":
        return shapes[0][attrs.get("start") : attrs.get("end")]
    if op == "Constant":
        return attrs.get("value_ints", attrs.get("value_int"))
    if op == "ConstantOfShape":
        return np.full(axes, onnx.numpy_helper.to_array(attrs["value"]).item(), object)
    if op == "Concat" and len(axes) == 1:
        parts = zip(contents, shapes, strict=True)
        return [n for x, (size,) in parts for n in ([None] * size if x is None else x)]
    if any(x is None for x in contents):
        return None
    if op in ("Identity", "Squeeze", "Unsqueeze", "Reshape") or attrs.get("to") == _INT64:
        return contents[0].reshape(axes)
    if op == "Gather":
        return np.take(contents[0], contents[1].astype(np.int64), attrs.get("axis", 0))
    if op == "Slice" and len(axes) == 1 and [list(x) for x in contents[4:]] in ([], [[]], [[1]]):
        return contents[0][contents[1].item() : contents[2].item()]
    return np.frompyfunc(_ELEMENTWISE[op], len(contents), 1)(*contents)


def _on_ints(function: Callable[[int, int], int]) -> Callable[[Any, Any], int | None]:
    def apply(a: Any, b: Any) -> int | None:
        result = function(a, b) if type(a) is type(b) is int else None
        return result if result is not None and abs(result) < 2**63 else None

    return apply


def _equal(a: Any, b: Any) -> bool | None:
    if None in (a, b):
        return None
    if a == b or not (isinstance(a, str) or isinstance(b, str)):
        return bool(a == b)
    return False if any(isinstance(n, int) and n < 0 for n in (a, b)) else None


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": _on_ints(int.__add__),
    "Sub": _on_ints(int.__sub__),
    "Mul": _on_ints(int.__mul__),
    "Equal": _equal,
    "Where": lambda is_first, a, b: None if is_first is None else a if is_first else b,
}
