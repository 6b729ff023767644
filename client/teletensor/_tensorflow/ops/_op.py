"""What a TensorFlow op is here: a signature, and a kernel that is written in public ops.

A kernel's positional parameters are the inputs, and its keyword-only ones are attributes. It is
written with NumPy's functions, so the same code folds local arrays and issues ops on handles.
Results are cast to the types that the signature declares.
"""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor._handles.handle import TensorHandle
from teletensor._tensorflow import attributes, values
from teletensor._tensorflow.attributes import Callee, Callees, Count, Lookup, TypeNames
from teletensor._tensorflow.data_types import ANY, ARRAY, INTEGER, TypeName
from teletensor._tensorflow.signatures import Arg, check_types, spans
from teletensor._tensorflow.values import Kept, Value
from teletensor_protocol import dtypes
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    quote,
    translating,
)

Attrs: TypeAlias = dict[str, Any]
Kernel: TypeAlias = Callable[..., Any]
Register: TypeAlias = Callable[[Kernel], Kernel]

OPS: dict[str, "Op"] = {}


class Takes(enum.Enum):
    """What a kernel is given for the inputs that are not static."""

    ALIKE = "local arrays if all are small, and else handles"
    HANDLES = "handles"
    ANYTHING = "whatever the producers made"


class Op:
    def __init__(
        self,
        name: str,
        signature: str,
        kernel: Kernel,
        *,
        takes: Takes = Takes.ALIKE,
        is_stateful: bool = False,
        ignored: str = "",
        check: Callable[[Attrs], object] | None = None,
        **allowed: Sequence[str],
    ) -> None:
        """`allowed` gives a type attribute's choices. `check` sees all the attributes at once."""
        self.name, self.kernel, self.takes, self.is_stateful = name, kernel, takes, is_stateful
        self.inputs, self.outputs = (
            [Arg.parse(text) for text in side.strip().split(", ") if text]
            for side in signature.split("->")
        )
        self.ignored = ignored.split()
        self.check = check
        self.kinds: dict[str, Any] = {}
        self.allowed = dict(allowed)
        for arg in (*self.inputs, *self.outputs):
            self.kinds |= {arg.type_attr: TypeName, arg.number_attr: Count}
            self.kinds[arg.type_list_attr] = TypeNames
            if arg.type_attr:
                self.allowed.setdefault(arg.type_attr, INTEGER if arg.is_static else ARRAY)
        self.kinds.pop("", None)
        keywords = [
            p for p in inspect.signature(kernel).parameters.values() if p.kind is p.KEYWORD_ONLY
        ]
        self.keeps = any(p.annotation is Kept for p in keywords)
        self.keywords = [p.name for p in keywords if p.annotation is not Kept]
        self.kinds |= {p.name: p.annotation for p in keywords if p.annotation is not Kept}
        self.defaults = {p.name: p.default for p in keywords if p.default is not p.empty}
        self.calls_functions = any(p.annotation in (Callee, Callees) for p in keywords)

    def convert(self, attrs: Mapping[str, Any], lookup: Lookup) -> Attrs:
        """Checks each value, and leaves out the attributes that make no difference here."""
        converted = {}
        for name, value in attrs.items():
            if name in self.kinds:
                with translating(f"attribute {name}"):
                    converted[name] = attributes.convert(self.kinds[name], value, lookup)
            elif name not in self.ignored and not name.startswith("_"):
                raise InvalidValueError(
                    f"there is no attribute {quote(name)}; "
                    f"the supported ones are {quote([*self.kinds, *self.ignored])}"
                )
        return converted


class BoundOp:
    """An op with all its attributes, checked against the types of its inputs."""

    def __init__(self, op: Op, attrs: Attrs, types: Sequence[str], kept: Kept | None = None):
        self.op = op
        self._spans = spans(op.inputs, attrs, len(types))
        attrs = op.defaults | _inferred(op, self._spans, types) | attrs
        for name in op.keywords:
            if name not in attrs:
                raise InvalidValueError(f"the attribute {name} is not set")
        check_types("input", types, [name for arg in op.inputs for name in arg.types(attrs)])
        for name, choices in op.allowed.items():
            if attrs.get(name, choices[0]) not in choices:
                error = UnsupportedError if attrs[name] not in ARRAY else InvalidTypeError
                raise error(f"{name} cannot be {attrs[name]}; it is one of {', '.join(choices)}")
        if op.check:
            op.check(attrs)
        self.attrs = attrs
        self.callees: list[Callee] = [
            x
            for value in attrs.values()
            for x in (value if type(value) is tuple else [value])
            if isinstance(x, Callee)
        ]
        self.is_stateful = op.is_stateful or any(f.is_stateful for f in self.callees)
        self._keywords = {name: attrs[name] for name in op.keywords}
        if op.keeps:
            self._keywords["kept"] = kept or Kept()
        # What a function returns is passed on as it is.
        self.result_types = None if self.callees else [t for _, ts in self.outputs() for t in ts]

    def outputs(self) -> list[tuple[str, Sequence[str]]]:
        """Each output's name and types."""
        return [(arg.name, arg.types(self.attrs)) for arg in self.op.outputs]

    def __call__(self, *inputs: Value) -> list[Value]:
        op = self.op
        groups = [(arg, inputs[span]) for arg, span in zip(op.inputs, self._spans, strict=True)]
        uploads = op.takes is Takes.HANDLES or (
            op.takes is Takes.ALIKE
            and not all(values.is_small(x) for arg, xs in groups if not arg.is_static for x in xs)
        )
        arguments = []
        for arg, group in groups:
            members = list(map(values.remote, group) if uploads and not arg.is_static else group)
            arguments.append(members if arg.is_list else members[0])
        with np.errstate(all="ignore"):
            results = op.kernel(*arguments, **self._keywords)
            if len(op.outputs) == 1 and not op.outputs[0].is_list:
                results = [results]
            if self.result_types is None:
                return list(results)
            return [_cast(x, t) for x, t in zip(results or (), self.result_types, strict=True)]


def _inferred(op: Op, spans: Sequence[slice], types: Sequence[str]) -> Attrs:
    """The first input that uses an attribute decides it."""
    attrs: Attrs = {}
    for arg, span in zip(op.inputs, spans, strict=True):
        members = tuple(types[span])
        if arg.type_list_attr:
            attrs.setdefault(arg.type_list_attr, members)
        elif not members:
            raise InvalidValueError(f"the list {arg.name} is empty")
        if arg.number_attr:
            attrs.setdefault(arg.number_attr, len(members))
        if arg.type_attr:
            attrs.setdefault(arg.type_attr, members[0])
    return attrs


def _cast(x: Value, name: str) -> Value:
    if name not in ARRAY or isinstance(x, values.Packed):
        return x
    array: Any = x if isinstance(x, TensorHandle) else np.asarray(x)
    return array if array.dtype == dtypes.named(name) else array.astype(name)


def op(names: str, signature: str, **options: Any) -> Register:
    """Makes the function the kernel of the ops with these names. See `Op` for the options."""

    def register(kernel: Kernel) -> Kernel:
        OPS.update({name: Op(name, signature, kernel, **options) for name in names.split()})
        return kernel

    return register


def passing(names: str, signature: str, **options: Any) -> Register:
    """The same for a kernel that takes values of any type as they come."""
    return op(names, signature, takes=Takes.ANYTHING, **{"T": ANY, **options})
