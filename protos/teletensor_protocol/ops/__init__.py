"""The op catalogue: each op's name, rule and traits, with a module for each family.

The client runs a rule to return handles without waiting. The server runs it again on what it
really holds, and to size memory before a kernel runs. `_op` says what an op is and lists the
traits, `_mirror` makes rules that ask NumPy, `_sizing` makes quick ones, and `_formula` makes a
whole elementwise op of one formula.
"""

from collections.abc import Callable, Mapping
from typing import Any

from teletensor_protocol.attributes import FunctionName
from teletensor_protocol.errors import NotFoundError, quote
from teletensor_protocol.ops import (
    control,
    creation,
    decompositions,
    elementwise,
    fourier,
    histograms,
    linear_algebra,
    manipulation,
    neural,
    outputs,
    packs,
    random,
    rearranging,
    selection,
    signal,
    sorting,
    special,
    statistical,
    strided,
    ufunc_methods,
)
from teletensor_protocol.ops._formula import formula
from teletensor_protocol.ops._op import CATALOGUE, ERRSTATE, Attrs, Body, Op, without_errstate
from teletensor_protocol.ops._traits import NAMED_INPUTS, Effect, ReductionTraits, Signals

__all__ = [
    "CATALOGUE",
    "ERRSTATE",
    "NAMED_INPUTS",
    "Attrs",
    "Effect",
    "Op",
    "ReductionTraits",
    "Signals",
    "control",
    "creation",
    "decompositions",
    "elementwise",
    "formula",
    "fourier",
    "histograms",
    "linear_algebra",
    "manipulation",
    "neural",
    "outputs",
    "packs",
    "random",
    "rearranging",
    "resolve",
    "selection",
    "signal",
    "sorting",
    "special",
    "statistical",
    "strided",
    "ufunc_methods",
    "without_errstate",
]


def resolve(name: str, attrs: Mapping[str, Any], lookup: Callable[[Any], Body]) -> tuple[Op, Attrs]:
    """The op called `name` or, if there is none, a call of that function."""
    if name in CATALOGUE:
        return CATALOGUE[name], CATALOGUE[name].bind(attrs, lookup)
    try:
        return control.call, (("function", lookup(FunctionName(name))),)
    except NotFoundError:
        raise NotFoundError(f"no op or registered function is named {quote(name)}") from None
