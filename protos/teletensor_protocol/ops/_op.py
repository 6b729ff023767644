"""What an op is: a name and a rule."""

import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from teletensor_protocol import attributes, dtypes, layout, specs
from teletensor_protocol.errors import (
    Error,
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    quote,
    translate,
    translating,
)
from teletensor_protocol.ops._sizing import Sizer, Sizing
from teletensor_protocol.specs import Spec

# Checked attributes, in the order that the rule declares them.
Attrs: TypeAlias = tuple[tuple[str, Any], ...]
Rule: TypeAlias = Callable[..., Spec | list[Spec]]
T = TypeVar("T")

CATALOGUE: dict[str, "Op"] = {}
# The attribute that says which optional inputs follow the others.
NAMED_INPUTS = "named_inputs"
# Any op may have this attribute, last: the floating-point conditions that make it fail.
ERRSTATE = "errstate"
_OPTIONAL_INPUT = Spec | None
_LARGE_DIMENSION = 1 << 20
_MAX_EXAMPLE_SIZES = 32
_MAX_QUICK_RANK = 5  # with more dimensions, a mirrored rule may refuse some lengths
_MAX_REMEMBERED_SIZE = 256  # in numbers: the cache outlives its clients, and nobody is charged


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


class Needs(enum.Enum):
    """What a rule has to know of its inputs. With less, only its results' ranks are worked out."""

    NOTHING = enum.auto()
    RANKS = enum.auto()
    SHAPES = enum.auto()


def without_errstate(attrs: Attrs) -> Attrs:
    return attrs[:-1] if attrs and attrs[-1][0] == ERRSTATE else attrs


def accept_scalars(*operands: Any, **attrs: Any) -> None:
    """The probe of an op that takes any Python scalar."""


class Op:
    """A rule's positional parameters are the op's inputs (`*inputs` is a list). Its keyword-only
    ones are the attributes, or optional inputs if they are annotated `Spec | None`. It returns a
    spec, or a list of them.

    `probe` runs the op on stand-ins, so that NumPy can reject a Python integer that does
    not fit. Only ops that have one take Python scalars as inputs. `reference` is the NumPy
    function that defines the op, with the rule's parameters. `sizing` makes its quick size rules.
    """

    def __init__(
        self,
        name: str,
        rule: Rule,
        *,
        effect: Effect = Effect.NEW,
        needs: Needs = Needs.NOTHING,
        probe: Callable[..., object] | None = None,
        reference: Callable[..., Any] | None = None,
        inputs: Sequence[str] | None = None,
        sizing: Sizing | None = None,
    ) -> None:
        self.name = name
        self.effect = effect
        self.probe = probe or (reference and accept_scalars)
        self.reference = reference
        self._needs = needs
        self._rule = rule
        self._sizing = sizing
        # Every process makes hundreds of ops as it starts, and `inspect.signature` is slow.
        declaration = inspect.unwrap(rule)
        code, defaults = declaration.__code__, declaration.__kwdefaults__ or {}
        positional = code.co_varnames[: code.co_argcount]
        keywords = code.co_varnames[code.co_argcount :][: 0 if inputs else code.co_kwonlyargcount]
        kinds = {key: declaration.__annotations__[key] for key in keywords}
        self.optional_inputs = [key for key in keywords if kinds[key] == _OPTIONAL_INPUT]
        kinds = {key: kind for key, kind in kinds.items() if key not in self.optional_inputs}
        self._converters = {
            key: None if kind is Body else attributes.CONVERTERS[kind]
            for key, kind in kinds.items()
        }
        self._declared = [(key, key not in defaults) for key in kinds]
        if self.optional_inputs:
            self._converters[NAMED_INPUTS] = attributes.CONVERTERS[attributes.Strings]
            self._declared.append((NAMED_INPUTS, False))
        self.keywords = {*self._converters, *self.optional_inputs}
        self.inputs: Sequence[str] = inputs or list(positional)
        self.takes_list = not inputs and bool(code.co_flags & inspect.CO_VARARGS)
        self.is_cacheable = not any(kind in attributes.UNKEYABLE for kind in kinds.values())
        self.takes_function = Body in kinds.values()
        CATALOGUE[name] = self

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def _unknown(self, name: str) -> InvalidValueError:
        known = ", ".join(self._converters) or "none"
        return InvalidValueError(f"{self.name}: no attribute {quote(name)}; it has {known}")

    def convert(self, name: str, value: Any, lookup: Callable[[Any], Body] | None = None) -> Any:
        """Checks one attribute. `lookup` finds the functions that attributes name."""
        if name == ERRSTATE:
            return attributes.CONVERTERS[attributes.Strings](value)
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
            if name not in self._converters and name != ERRSTATE:
                raise self._unknown(name)
        bound = []
        for name, required in self._declared:
            value = given.get(name)
            if value is not None:
                bound.append((name, self.convert(name, value, lookup)))
            elif required:
                raise InvalidValueError(f"{self.name}: attribute {name} is not set")
        if given.get(ERRSTATE):
            bound.append((ERRSTATE, self.convert(ERRSTATE, given[ERRSTATE])))
        return tuple(bound)

    def line_up(self, inputs: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Moves the optional inputs out of `keywords`, to behind the others."""
        named = {name: keywords.pop(name, None) for name in self.optional_inputs}
        named = {name: x for name, x in named.items() if x is not None}
        if named:
            keywords[NAMED_INPUTS] = tuple(named)
        return (*inputs, *named.values())

    def arguments(self, inputs: Sequence[T], attrs: Attrs) -> tuple[Sequence[T], dict[str, Any]]:
        """The reverse: what to call the rule or a kernel with."""
        keywords = dict(attrs)
        names = keywords.pop(NAMED_INPUTS, ())
        if len(set(names) & set(self.optional_inputs)) < len(names) or len(names) > len(inputs):
            raise InvalidValueError(
                f"{self.name}: {quote(names)} are not its last inputs, or not among "
                f"{self.optional_inputs}"
            )
        cut = len(inputs) - len(names)
        return inputs[:cut], {**keywords, **dict(zip(names, inputs[cut:], strict=True))}

    def infer(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        """The specs of the results, or NumPy's error."""
        attrs = without_errstate(attrs)
        if not self.is_cacheable or self.takes_function:
            return self._infer(inputs, attrs)
        try:
            return list(_remembered(self, tuple(inputs), attrs))
        except _TooLargeToRemember as unremembered:
            return unremembered.results

    def sizer(self, inputs: Sequence[Spec], attrs: Attrs) -> Sizer | None:
        """A quick stand-in for `infer`, which has accepted these arguments, if the op has one.

        It takes specs of the same dtypes, forms and ranks, with any lengths and strides. It gives
        the one result's spec, or None if `infer` has to be asked.
        """
        keywords = dict(without_errstate(attrs))
        if self._sizing is None or NAMED_INPUTS in keywords:
            return None
        if not all(x.is_known and len(x.shape) <= _MAX_QUICK_RANK for x in inputs):
            return None
        results = self.infer([x._replace(device=None) for x in inputs], attrs)
        if len(results) != 1 or not results[0].is_known:
            return None
        return self._sizing(results[0], *inputs, **keywords)

    def _infer(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        positional, keywords = self.arguments(inputs, attrs)
        given, count = len(positional), len(self.inputs)
        if given < count or (given > count and not self.takes_list):
            least = "at least " if self.takes_list else ""
            raise InvalidValueError(f"{self.name}: takes {least}{count} inputs, not {given}")
        if self.probe is None and any(x.form == specs.PYTHON_SCALAR for x in inputs):
            raise InvalidTypeError(f"{self.name}: takes tensors, not bare scalars")
        if self.effect in (Effect.FORWARD, Effect.CALL) or all(x.dtype is not None for x in inputs):
            return self._infer_shapes(inputs, attrs)
        # Any dtype that the op accepts tells the shapes. The server runs the rule again.
        for guess in (dtypes.FLOAT64, dtypes.INT64, dtypes.BOOL):
            guessed = [x._replace(dtype=guess) if x.dtype is None else x for x in inputs]
            try:
                results = self._infer_shapes(guessed, attrs)
            except (InvalidTypeError, InvalidIndexError) as error:
                refusal = error
            else:
                # Bools and integers that come from floats are truths and indices, whatever goes in.
                fixed = "biufc" if "dtype" in keywords else "bi" * (guess == dtypes.FLOAT64)
                return [_keeping_dtype(x, fixed) for x in results]
        raise refusal

    def _infer_shapes(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        if self._needs is Needs.NOTHING or all(x.strides is not None for x in inputs):
            return self._run_rule(inputs, attrs)
        has_ranks = all(x.shape is not None for x in inputs)
        attempts = [inputs] if has_ranks and self._needs is Needs.RANKS else []
        for attempt in (*attempts, *_examples(inputs)):
            try:
                results = self._run_rule(attempt, attrs)
            except Error as error:
                refusal = error
            else:
                return results if attempt is inputs else [_vague(x, has_ranks) for x in results]
        raise refusal

    def _run_rule(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        positional, keywords = self.arguments(inputs, attrs)
        with translating(self.name), np.errstate(all="ignore"):
            results = self._rule(*positional, **keywords)
        return results if isinstance(results, list) else [results]

    def check_scalars(self, operands: Sequence[Any], attrs: Attrs) -> None:
        """`operands` holds the specs of tensors and the values of scalars."""
        if self.probe is None or self.probe is accept_scalars:
            return
        if all(x.dtype is not None for x in operands if isinstance(x, Spec)):
            stand_ins = [x.stand_in() if isinstance(x, Spec) else x for x in operands]
            with translating(self.name), np.errstate(all="ignore"):
                self.probe(*stand_ins, **dict(without_errstate(attrs)))


class _TooLargeToRemember(Exception):
    """Carries results past `lru_cache`, so that only a miss pays for measuring them."""

    def __init__(self, results: list[Spec]) -> None:
        self.results = results


# A long function repeats a few signatures, and each end works through it more than once.
@functools.lru_cache(maxsize=4096)
def _remembered(op: Op, inputs: tuple[Spec, ...], attrs: Attrs) -> list[Spec]:
    results = op._infer(inputs, attrs)
    sizes = [len(x.shape or ()) + 1 for x in (*inputs, *results)]
    if sum(sizes) + sum(_size(value) for _, value in attrs) > _MAX_REMEMBERED_SIZE:
        raise _TooLargeToRemember(results)
    return results


def _size(attribute: Any) -> int:
    if isinstance(attribute, tuple):
        return sum(map(_size, attribute))
    return 1 + len(attribute) // 8 if isinstance(attribute, str) else 1


def _keeping_dtype(x: Spec, kinds: str) -> Spec:
    return x if x.dtype is not None and x.dtype.kind in kinds else x.of_any_dtype()


def _examples(inputs: Sequence[Spec]) -> Iterator[list[Spec]]:
    """The inputs with whole shapes that they might turn out to have."""
    sizes = {n for x in inputs for n in x.shape or () if n} | {1, 3, _LARGE_DIMENSION}
    for rank in (1, 2, 3, 0) if any(x.shape is None for x in inputs) else (0,):
        for size in sorted(sizes)[:_MAX_EXAMPLE_SIZES]:
            yield [_example(x, rank, size) if x.strides is None else x for x in inputs]


def _example(x: Spec, rank: int, size: int) -> Spec:
    shape = (size,) * rank if x.shape is None else tuple(size if n is None else n for n in x.shape)
    return Spec(shape, x.dtype, layout.dense_strides(shape))


def _vague(example: Spec, has_rank: bool) -> Spec:
    if has_rank and example.shape == ():
        return example
    return Spec((None,) * len(example.shape) if has_rank else None, example.dtype, None)


def op(name: str | None = None, **traits: Any) -> Callable[[Rule], Op]:
    """Adds the decorated rule to the catalogue. The keywords are those of `Op`."""
    return lambda rule: Op(name or rule.__name__, rule, **traits)
