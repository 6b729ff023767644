"""What an op is: a name, a rule and traits."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from teletensor_protocol import attributes, dtypes, layout, specs
from teletensor_protocol.errors import (
    TRANSLATED,
    Error,
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    quote,
    translate,
)
from teletensor_protocol.ops._sizing import Sizer, Sizing
from teletensor_protocol.ops._traits import (
    NAMED_INPUTS,
    Effect,
    Errors,
    Needs,
    Raises,
    ReductionTraits,
    Signals,
    can_raise,
)
from teletensor_protocol.specs import Spec

# Checked attributes, in the order that the rule declares them.
Attrs: TypeAlias = tuple[tuple[str, Any], ...]
Rule: TypeAlias = Callable[..., Spec | list[Spec]]
T = TypeVar("T")

CATALOGUE: dict[str, "Op"] = {}
# Any op may have this attribute, last: the floating-point conditions that make it fail.
ERRSTATE = "errstate"
_OPTIONAL_INPUT = Spec | None
_NO_ERRORS = can_raise()
_LARGE_DIMENSION = 1 << 20
_MAX_EXAMPLE_SIZES = 32
_MAX_QUICK_RANK = 5  # with more dimensions, a mirrored rule may refuse some lengths
_MAX_REMEMBERED_SIZE = 256  # in numbers: the cache outlives its clients, and nobody is charged


class Body(Protocol):
    """The annotation of an attribute that names a function."""

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]: ...

    @property
    def errors(self) -> Errors: ...


def without_errstate(attrs: Attrs) -> Attrs:
    return attrs[:-1] if attrs and attrs[-1][0] == ERRSTATE else attrs


def accept_scalars(*operands: Any, **attrs: Any) -> None:
    """The probe of an op that takes any Python scalar."""


@dataclasses.dataclass(eq=False, repr=False)
class Op:
    """A rule's positional parameters are the op's inputs (`*inputs` is a list). Its keyword-only
    ones are the attributes, or optional inputs if they are annotated `Spec | None`. It returns a
    spec, or a list of them.

    The other fields are the op's traits. Whatever treats some ops unlike others reads these.
    """

    name: str
    rule: Rule
    _: dataclasses.KW_ONLY

    # ---- What it takes and gives
    inputs: Sequence[str] = ()  # their names, if those are not the rule's parameters
    accepts: str = dtypes.NUMBERS  # the kinds of dtype that reach the rule, which may refuse more
    effect: Effect = Effect.NEW
    needs: Needs = Needs.NOTHING
    sizing: Sizing | None = None  # makes its quick size rules
    # Runs the op on stand-ins, so that NumPy can reject a Python integer that does not fit. Only
    # ops that have a probe or a reference take Python scalars as inputs.
    probe: Callable[..., object] | None = None

    # ---- How NumPy computes it, with the rule's parameters, unless the server has its own kernel
    reference: Callable[..., Any] | None = None  # the NumPy function that defines it
    # Its results are always new and writable. Beside a reference, it takes no optional inputs.
    kernel: Callable[..., Any] | None = None
    kernel_into: Callable[..., Any] | None = None  # the same, into `out`, which may be an input
    ufunc: np.ufunc | None = None  # if the op is one that works element by element
    operator: Callable[..., Any] | None = None  # Python's, which NumPy's scalars implement
    copies: int = 0  # arrays of its working dtype that an elementwise kernel holds, if it needs any
    computes_in_out: bool = False  # the dtype and layout of NumPy's `out` change the result
    pads_with_old_bytes: bool = False  # NumPy does, where it is to pad an empty input with zeros

    # ---- What sort of work it is
    is_elementwise: bool = False  # any part of its results comes from that part of its inputs
    reduction: ReductionTraits | None = None
    gives_half_spectrum: bool = False  # a Fourier transform of real numbers
    takes_half_spectrum: bool = False  # its inverse
    only_copies: bool = False  # it computes nothing; every view counts
    rounds_once: bool = False  # on real numbers, so that vector and scalar code agree
    identity_on: str = ""  # the kinds of dtype that it leaves as they are

    # ---- How it can fail, once the rule has accepted its inputs
    label: str = ""  # what its errors call it, if its name would tell a user nothing
    raises: Raises = _NO_ERRORS
    signals: Signals = Signals.FLOATS
    # Whether one array of any size, even none, is sure to pass. It goes without saying if the op
    # is elementwise, and can depend on the attributes.
    takes_any_shape: bool | Callable[[dict[str, Any]], bool] = False

    # ---- How other libraries compute it, unless the server has its own kernel
    formula: Callable[..., Any] | None = None  # see `_formula`
    # The kinds of dtype for which their function is the ufunc. A complex result must be finite.
    portable: str = ""
    portable_name: str = ""  # that function's name, if it is not the op's

    def __post_init__(self) -> None:
        self.label = self.label or self.name
        self.probe = self.probe or (self.reference and accept_scalars)
        self.is_view = self.effect in (Effect.VIEW, Effect.DENSE_VIEW)
        self.only_copies |= self.is_view
        if self.only_copies or self.effect in (Effect.FORWARD, Effect.CALL):
            self.accepts = dtypes.ANY_KIND
        # Every process makes hundreds of ops as it starts, and `inspect.signature` is slow.
        declaration = inspect.unwrap(self.rule)
        code, defaults = declaration.__code__, declaration.__kwdefaults__ or {}
        keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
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
        self.takes_list = not self.inputs and bool(code.co_flags & inspect.CO_VARARGS)
        self.inputs = self.inputs or code.co_varnames[: code.co_argcount]
        self.is_cacheable = not any(kind in attributes.UNKEYABLE for kind in kinds.values())
        self.takes_function = Body in kinds.values()
        CATALOGUE[self.name] = self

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
        if not names:
            return inputs, keywords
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
        if self.sizing is None or NAMED_INPUTS in keywords:
            return None
        if not all(x.is_known and len(x.shape) <= _MAX_QUICK_RANK for x in inputs):
            return None
        results = self.infer([x._replace(device=None) for x in inputs], attrs)
        if len(results) != 1 or not results[0].is_known:
            return None
        return self.sizing(results[0], *inputs, **keywords)

    def scalar_form(self, inputs: Sequence[Spec]) -> Callable[..., Any] | None:
        """A quicker kernel with the same bits, to call on NumPy's and Python's scalars.

        Unlike the ufunc, it reports an integer's overflow to `np.errstate`.
        """
        are_real = all(x.shape == () and dtypes.KINDS[x.dtype] in "biuf" for x in inputs)
        has_numpy_scalar = any(x.form != specs.PYTHON_SCALAR for x in inputs)
        return self.operator if are_real and has_numpy_scalar else None

    def _infer(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        positional, keywords = self.arguments(inputs, attrs)
        given, count = len(positional), len(self.inputs)
        if given < count or (given > count and not self.takes_list):
            least = "at least " if self.takes_list else ""
            raise InvalidValueError(f"{self.name}: takes {least}{count} inputs, not {given}")
        has_dtypes = True
        for x in inputs:
            if x.form == specs.PYTHON_SCALAR and self.probe is None:
                raise InvalidTypeError(f"{self.name}: takes tensors, not bare scalars")
            if x.dtype is None:
                has_dtypes = False
            elif dtypes.KINDS[x.dtype] not in self.accepts:
                accepted = dtypes.describe_kinds(self.accepts)
                raise InvalidTypeError(f"{self.name}: takes {accepted}, not {x.dtype}")
        if has_dtypes or self.effect in (Effect.FORWARD, Effect.CALL):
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
                is_stated = "dtype" in keywords or "results" in keywords
                fixed = "biufc" if is_stated else "bi" * (guess == dtypes.FLOAT64)
                return [_keeping_dtype(x, fixed) for x in results]
        raise refusal

    def _infer_shapes(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        if self.needs is Needs.NOTHING or all(x.strides is not None for x in inputs):
            return self._run_rule(inputs, attrs)
        has_ranks = all(x.shape is not None for x in inputs)
        attempts = [inputs] if has_ranks and self.needs is Needs.RANKS else []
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
        results = self._call(self.rule, positional, keywords)
        return results if isinstance(results, list) else [results]

    def check_scalars(self, operands: Sequence[Any], attrs: Attrs) -> None:
        """`operands` holds the specs of tensors and the values of scalars."""
        if self.probe is None or self.probe is accept_scalars:
            return
        if all(x.dtype is not None for x in operands if isinstance(x, Spec)):
            stand_ins = [x.stand_in() if isinstance(x, Spec) else x for x in operands]
            self._call(self.probe, stand_ins, dict(without_errstate(attrs)))

    @np.errstate(all="ignore")  # as a decorator it takes half as long
    def _call(self, function: Callable[..., T], inputs: Sequence[Any], attrs: dict[str, Any]) -> T:
        try:
            return function(*inputs, **attrs)
        except TRANSLATED as error:
            raise translate(error, self.label) from None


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
    """Adds the decorated rule to the catalogue. The keywords are its traits."""
    return lambda rule: Op(name or rule.__name__, rule, **traits)
