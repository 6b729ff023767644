"""The kinds of thing that an op's declaration can say about it, beside its rule."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import Error, InvalidValueError, NumberOverflowError
from teletensor_protocol.specs import Spec

# The attribute that says which optional inputs follow the others.
NAMED_INPUTS = "named_inputs"

Errors: TypeAlias = tuple[type[Error], ...]
Keywords: TypeAlias = dict[str, Any]
# Gives the errors that an op with these inputs and attributes can meet in the inputs' values.
Raises: TypeAlias = Callable[[Sequence[Spec], Keywords], Errors]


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


class Signals(enum.Enum):
    """On which operands an op can meet the conditions that `np.errstate` names."""

    NEVER = enum.auto()  # it only moves or compares elements, or it is not NumPy's
    FLOATS = enum.auto()
    SCALARS = enum.auto()  # also NumPy's integer scalars, which report an overflow
    INTEGERS = enum.auto()  # also any integers, since it divides


class ReductionTraits(NamedTuple):
    """Of an op that makes one element of each lane along its `axis`, and has `keepdims`."""

    combine: np.ufunc | None = None  # merges the results for parts of a lane, if a ufunc does
    averages: bool = False  # the merged result is then divided by the number of elements
    skips_nans: bool = False
    takes_one_axis: bool = False  # with several it is refused, or works in another way


def can_raise(
    *errors: type[Error], when: Callable[[Sequence[Spec], Keywords], object] | None = None
) -> Raises:
    return lambda inputs, attrs: errors if when is None or when(inputs, attrs) else ()


def any_of(*alternatives: Raises) -> Raises:
    return lambda inputs, attrs: sum((raises(inputs, attrs) for raises in alternatives), ())


def may_be(x: Spec, kinds: str) -> bool:
    return x.dtype is None or dtypes.KINDS[x.dtype] in kinds


def is_array(x: Spec) -> bool:
    """`failing` passes a negative Python integer as an array too."""
    return x.form != specs.PYTHON_SCALAR


def has_optional_inputs(inputs: Sequence[Spec], attrs: Keywords) -> bool:
    return NAMED_INPUTS in attrs


def checks_bounds(inputs: Sequence[Spec], attrs: Keywords) -> bool:
    return attrs.get("mode") not in ("wrap", "clip")


def converting(name: str) -> Raises:
    """For an op that writes this optional input into an element, which may not hold it."""
    return can_raise(
        InvalidValueError,
        NumberOverflowError,
        when=lambda _, attrs: name in attrs.get(NAMED_INPUTS, ()),
    )
