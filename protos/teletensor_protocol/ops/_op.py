"""What an op is: a name and a rule."""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from teletensor_protocol import attributes, dtypes, specs
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    quote,
    translate,
    translating,
)
from teletensor_protocol.specs import Spec

# Checked attributes, in the order that the rule declares them.
Attrs: TypeAlias = tuple[tuple[str, Any], ...]
Rule: TypeAlias = Callable[..., Spec | list[Spec]]

CATALOGUE: dict[str, "Op"] = {}


class Body(Protocol):
    """The annotation of an attribute that names a function."""

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]: ...


class Effect(enum.Enum):
    """How an op's results relate to the memory of its inputs."""

    NEW = enum.auto()  # they share none
    VIEW = enum.auto()  # they are views of input 0
    DENSE_VIEW = enum.auto()  # the same, once it is gapless in the `order` attribute
    UPDATE = enum.auto()  # input 0 with changes, which may take over its buffer
    FORWARD = enum.auto()  # they are the inputs
    CALL = enum.auto()  # they come from a function


class Op:
    """A rule's positional parameters are the op's inputs (`*inputs` is a list), and its
    keyword-only ones the attributes. It returns a spec, or a list of them.

    `probe` runs the op on stand-ins, so that NumPy can reject a Python integer that does
    not fit. Only ops that have one take Python scalars as inputs.
    """

    def __init__(
        self,
        name: str,
        rule: Rule,
        *,
        effect: Effect = Effect.NEW,
        probe: Callable[..., object] | None = None,
        inputs: Sequence[str] | None = None,
    ) -> None:
        self.name = name
        self.effect = effect
        self.probe = probe
        self._rule = rule
        parameters = inspect.signature(rule).parameters.values()
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self._converters = {
            p.name: None if p.annotation is Body else attributes.CONVERTERS[p.annotation]
            for p in keywords
        }
        self._declared = [(p.name, p.default is p.empty) for p in keywords]
        self.inputs = inputs or [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        self.takes_list = not inputs and any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.is_cacheable = not any(p.annotation in attributes.UNKEYABLE for p in keywords)
        CATALOGUE[name] = self

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def _unknown(self, name: str) -> InvalidValueError:
        known = ", ".join(self._converters) or "none"
        return InvalidValueError(f"{self.name}: no attribute {quote(name)}; it has {known}")

    def convert(self, name: str, value: Any, lookup: Callable[[Any], Body] | None = None) -> Any:
        """Checks one attribute. `lookup` finds the functions that attributes name."""
        if name not in self._converters:
            raise self._unknown(name)
        converter = self._converters[name] or lookup
        assert converter, "a function attribute needs a lookup"
        try:
            return converter(value)
        except Exception as error:
            raise translate(error, f"{self.name}: attribute {name}") from None

    def bind(self, given: Mapping[str, Any], lookup: Callable[[Any], Body] | None = None) -> Attrs:
        """Checks all attributes. None stands for the default."""
        for name in given:
            if name not in self._converters:
                raise self._unknown(name)
        bound = []
        for name, required in self._declared:
            value = given.get(name)
            if value is not None:
                bound.append((name, self.convert(name, value, lookup)))
            elif required:
                raise InvalidValueError(f"{self.name}: attribute {name} is not set")
        return tuple(bound)

    def infer(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        """The specs of the results, or NumPy's error."""
        count = len(self.inputs)
        if len(inputs) < count or (len(inputs) > count and not self.takes_list):
            least = "at least " if self.takes_list else ""
            raise InvalidValueError(f"{self.name}: takes {least}{count} inputs, not {len(inputs)}")
        if self.probe is None and any(x.form == specs.PYTHON_SCALAR for x in inputs):
            raise InvalidTypeError(f"{self.name}: takes tensors, not bare scalars")
        if self.effect in (Effect.FORWARD, Effect.CALL) or all(x.dtype is not None for x in inputs):
            return self._run_rule(inputs, attrs)
        # Any dtype that the op accepts tells the shapes. The rule runs again at each call.
        for guess in (dtypes.FLOAT64, dtypes.INT64, dtypes.BOOL):
            guessed = [x._replace(dtype=guess) if x.dtype is None else x for x in inputs]
            try:
                return [x._replace(dtype=None) for x in self._run_rule(guessed, attrs)]
            except InvalidTypeError as error:
                refusal = error
        raise refusal

    def _run_rule(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        with translating(self.name), np.errstate(all="ignore"):
            results = self._rule(*inputs, **dict(attrs))
        return results if isinstance(results, list) else [results]

    def check_scalars(self, operands: Sequence[Any], attrs: Attrs) -> None:
        """`operands` holds the specs of tensors and the values of scalars."""
        if self.probe and all(x.dtype is not None for x in operands if isinstance(x, Spec)):
            stand_ins = [x.stand_in() if isinstance(x, Spec) else x for x in operands]
            with translating(self.name), np.errstate(all="ignore"):
                self.probe(*stand_ins, **dict(attrs))


def op(
    name: str | None = None,
    *,
    effect: Effect = Effect.NEW,
    probe: Callable[..., object] | None = None,
) -> Callable[[Rule], Op]:
    """Adds the decorated rule to the catalogue."""
    return lambda rule: Op(name or rule.__name__, rule, effect=effect, probe=probe)
