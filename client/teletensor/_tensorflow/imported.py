"""`from_tensorflow`, and the callable that it returns."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from teletensor._handles.apply import find_target
from teletensor._handles.handle import TensorHandle
from teletensor._tensorflow import arguments, values
from teletensor._tensorflow.body import Body
from teletensor._tensorflow.data_types import ARRAY, INTEGER, RESOURCE
from teletensor._tensorflow.decoding import FunctionRef
from teletensor._tensorflow.library import FunctionLibrary
from teletensor._tensorflow.parsing import parse
from teletensor._tensorflow.values import NeedsValues, Value
from teletensor._tracing.tracing import TracedFunction
from teletensor_protocol.errors import (
    InvalidTypeError,
    NotFoundError,
    UnsupportedError,
    quote,
    translating,
)
from teletensor_protocol.layout import Ints

_MAX_UNTRACEABLE_SIGNATURES = 64


def from_tensorflow(
    data: bytes | str,
    /,
    *,
    entry: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    ignore_custom_gradients: bool = False,
) -> "ImportedFunction":
    """A callable for a TensorFlow `FunctionDef` or `FunctionDefLibrary`, binary or text.

    It runs the function named `entry`, or else the first one, and returns a list of its results.
    Pass a `tt.Variable` for each resource argument. `attrs` gives values to the attributes that
    the function's signature declares, if it has any. A custom gradient that the file does not hold
    is an error when it is needed, unless `ignore_custom_gradients` asks for the ops' own.
    """
    contents = parse(data)
    functions = contents.functions
    entry = next(iter(functions)) if entry is None else entry
    if entry not in functions:
        raise NotFoundError(f"no function is named {quote(entry)}: {quote(list(functions))}")
    body = FunctionLibrary(contents, ignores_gradients=ignore_custom_gradients).find(
        FunctionRef(entry, attrs or {})
    )
    for name in (*body.input_types, *body.output_types):
        if name not in (*ARRAY, RESOURCE):
            raise UnsupportedError(
                f"function {quote(entry)}: an argument or a result of type {name} is not supported"
            )
    return ImportedFunction(body)


@dataclass(frozen=True)
class _Fixed:
    """An argument whose value a trace depends on."""

    dtype: str
    shape: Ints
    data: bytes

    def array(self) -> Value:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class ImportedFunction:
    """One of TensorFlow's functions. A call returns the list of its results, without waiting."""

    def __init__(self, body: Body) -> None:
        self.__name__ = body.name
        self._body = body
        self._fixed: frozenset[int] = frozenset()  # the arguments that decide shapes or axes
        self._untraceable: collections.deque[Hashable] = collections.deque(
            maxlen=_MAX_UNTRACEABLE_SIGNATURES
        )

        def run(*inputs: Value) -> list[TensorHandle]:
            return self._run([x.array() if isinstance(x, _Fixed) else x for x in inputs])

        run.__name__ = body.name
        self._traced = TracedFunction(run, watches=False)

    def __repr__(self) -> str:
        body = self._body
        inputs = ", ".join(map("{}: {}".format, body.input_names, body.input_types))
        return f"<TensorFlow function {body.name}({inputs}) -> ({', '.join(body.output_types)})>"

    def __call__(self, *args: Any) -> list[TensorHandle]:
        """Takes the arguments in the order of its signature."""
        inputs = self._convert(args)
        target = find_target(inputs)
        with values.placed_on(target):
            if not values.is_tracing():
                results = self._call_traced(inputs)
                if results is not None:
                    return results
            return self._run([_uploaded_if_large(x) for x in inputs])

    def _convert(self, args: Sequence[Any]) -> list[Value]:
        body = self._body
        if len(args) != len(body.input_types):
            raise InvalidTypeError(
                f"{self!r} takes {len(body.input_types)} arguments, not {len(args)}"
            )
        inputs = []
        for index, (x, wanted) in enumerate(zip(args, body.input_types, strict=True)):
            with translating(f"{body.name}: input {index} ({body.input_names[index]})"):
                value, given = arguments.convert(x, wanted)
                if given != wanted:
                    raise InvalidTypeError(f"it must be {wanted}, not {given}")
            inputs.append(value)
        return inputs

    def _call_traced(self, inputs: Sequence[Value]) -> list[TensorHandle] | None:
        """None if what the function issues depends on data. Then nothing has run."""
        while True:
            fixed = self._fixed
            given = [
                _fix(x) if i in fixed and self._can_fix(i, x) else x for i, x in enumerate(inputs)
            ]
            key = tuple([x if isinstance(x, _Fixed) else x.shape for x in given])
            if key in self._untraceable:
                return None
            try:
                return self._traced(*given)  # type: ignore[no-any-return]
            except NeedsValues as error:
                needed = frozenset(error.values)
            if needed <= fixed or not all(self._can_fix(i, inputs[i]) for i in needed):
                self._untraceable.append(key)
                return None
            self._fixed = fixed | needed

    def _can_fix(self, index: int, x: Value) -> bool:
        is_exact = self._body.input_types[index] in ("bool", *INTEGER)
        return is_exact and x.size <= values.MAX_SMALL_SIZE

    def _run(self, inputs: Sequence[Value]) -> list[TensorHandle]:
        body = self._body
        try:
            results = body(*inputs)
        except NeedsValues as error:
            positions = [i for i, x in enumerate(inputs) if any(x is y for y in error.values)]
            raise NeedsValues(f"{body.name}: {error}", positions) from None
        return [
            x if name == RESOURCE else values.snapshot(x)
            for x, name in zip(results, body.output_types, strict=True)
        ]


def _fix(x: Value) -> _Fixed:
    array = np.asarray(x)
    return _Fixed(array.dtype.str, array.shape, array.tobytes())


def _uploaded_if_large(x: Value) -> Value:
    return x if values.is_small(x) else values.remote(x)
