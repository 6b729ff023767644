"""The ops that machine code computes exactly as NumPy does. Any other keeps NumPy's kernel."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, ops, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.ops import Op
from teletensor_protocol.specs import Spec

# An input, a constant of the type beside it, or an LLVM instruction or intrinsic with its operands.
Expression: TypeAlias = str | int | float | tuple[Any, ...]
INPUTS = X, Y, Z = "x", "y", "z"

_DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))  # noqa: SIM905


def _comparing(relation: str) -> dict[str, Expression]:
    return {
        "f": (f"fcmp o{relation}", X, Y),
        "i": (f"icmp s{relation}", X, Y),
        "bu": (f"icmp u{relation}", X, Y),
    }


def _picking(name: str, relation: str, of_truths: str) -> dict[str, Expression]:
    wins = ("or", ("fcmp uno", X, X), (f"fcmp o{relation}", X, Y))
    return {
        "f": ("select", wins, X, Y),
        "i": (f"llvm.s{name}", X, Y),
        "u": (f"llvm.u{name}", X, Y),
        "b": (of_truths, X, Y),
    }


_e = ops.elementwise
# By the kinds of dtype that the op works in. Integers wrap, since no instruction says `nsw`.
EXPRESSIONS: dict[Op, dict[str, Expression]] = {
    _e.abs: {"f": ("llvm.fabs", X), "i": ("llvm.smax", X, ("sub", 0, X)), "u": X},
    _e.add: {"f": ("fadd", X, Y), "iu": ("add", X, Y), "b": ("or", X, Y)},
    _e.astype: {"biuf": X},
    _e.bitwise_and: {"biu": ("and", X, Y)},
    _e.bitwise_invert: {"biu": ("xor", X, -1)},
    _e.bitwise_or: {"biu": ("or", X, Y)},
    _e.bitwise_xor: {"biu": ("xor", X, Y)},
    _e.ceil: {"f": ("llvm.ceil", X)},
    # Which zero NumPy picks for floats depends on its version, and on the layout of the bounds.
    _e.clip: {k: (f"llvm.{s}min", (f"llvm.{s}max", X, Y), Z) for k, s in ("is", "uu")},
    _e.divide: {"f": ("fdiv", X, Y)},
    _e.equal: {"f": ("fcmp oeq", X, Y), "biu": ("icmp eq", X, Y)},
    _e.fabs: {"f": ("llvm.fabs", X)},
    _e.floor: {"f": ("llvm.floor", X)},
    _e.greater: _comparing("gt"),
    _e.greater_equal: _comparing("ge"),
    _e.isfinite: {"f": ("fcmp olt", ("llvm.fabs", X), np.inf)},
    _e.isinf: {"f": ("fcmp oeq", ("llvm.fabs", X), np.inf)},
    _e.isnan: {"f": ("fcmp uno", X, X)},
    _e.less: _comparing("lt"),
    _e.less_equal: _comparing("le"),
    _e.logical_and: {"b": ("and", X, Y)},
    _e.logical_not: {"b": ("xor", X, -1)},
    _e.logical_or: {"b": ("or", X, Y)},
    _e.logical_xor: {"b": ("xor", X, Y)},
    _e.maximum: _picking("max", "gt", "or"),
    _e.minimum: _picking("min", "lt", "and"),
    _e.multiply: {"f": ("fmul", X, Y), "iu": ("mul", X, Y), "b": ("and", X, Y)},
    _e.negative: {"f": ("fneg", X), "iu": ("sub", 0, X)},
    _e.not_equal: {"f": ("fcmp une", X, Y), "biu": ("icmp ne", X, Y)},
    _e.positive: {"iuf": X},
    _e.reciprocal: {"f": ("fdiv", 1, X)},
    _e.rint: {"f": ("llvm.rint", X)},
    _e.sqrt: {"f": ("llvm.sqrt", X)},
    _e.square: {"f": ("fmul", X, X), "iu": ("mul", X, X)},
    _e.subtract: {"f": ("fsub", X, Y), "iu": ("sub", X, Y)},
    _e.trunc: {"f": ("llvm.trunc", X)},
    _e.where: {"iuf": ("select", X, Y, Z)},
}


class Form(NamedTuple):
    """An op on certain dtypes."""

    expression: Expression
    inputs: tuple[DType, ...]  # what each is cast to first
    result: DType  # and what the expression's value is cast to


def find(op: Op, inputs: Sequence[Spec], result: DType) -> Form | None:
    """For an elementwise op that its rule has accepted."""
    if op not in EXPRESSIONS:
        return None
    return _find(op, tuple([Spec((), x.dtype, (), x.form) for x in inputs]), result)


def of_update(combine: str, target: Spec, source: Spec) -> Form | None:
    """Its inputs are the target and the source, or only the one that it reads."""
    if not combine:
        return find(_e.astype, [source], target.dtype)
    op = ops.strided.COMBINERS[combine]
    if op not in EXPRESSIONS:
        return None
    inputs = [Spec((), x.dtype, (), x.form) for x in (target, source)[: len(op.inputs)]]
    computed = op.infer(inputs, ())[0].dtype
    form = find(op, inputs, computed)
    is_exact = form and target.dtype in _DTYPES and _can_cast(computed, target.dtype)
    return form._replace(result=target.dtype) if form and is_exact else None


@functools.lru_cache(maxsize=4096)
def _find(op: Op, inputs: tuple[Spec, ...], result: DType) -> Form | None:
    kinds = "".join(x.dtype.kind for x in inputs)
    if not _DTYPES.issuperset([result, *(x.dtype for x in inputs)]):
        return None
    working = result
    if result.kind == "b" and op.ufunc and EXPRESSIONS[op].keys() != {"b"}:
        working = dtypes.canonical(np.result_type(*(x.stand_in() for x in inputs)))
        if working.kind == "f" and "f" not in kinds:  # NumPy compares int64 and uint64 exactly
            return None
    casts = (dtypes.BOOL, working, working) if op is _e.where else (working,) * len(inputs)
    for x, dtype in zip(inputs, casts, strict=True):
        is_number = x.form == specs.PYTHON_SCALAR and x.dtype.kind != "b"
        if not _can_cast(x.dtype, dtype) or (is_number and dtype.kind == "b"):
            return None
    if op is _e.astype and kinds == result.kind == "b":  # NumPy copies a byte, whatever it holds
        return None
    if op in (_e.minimum, _e.maximum) and working.kind == "f" and not _picks_second_zero(working):
        return None
    found = [x for kind, x in EXPRESSIONS[op].items() if working.kind in kind]
    return Form(found[0], casts, result) if found else None


def _can_cast(source: DType, target: DType) -> bool:
    """What becomes of a float that an integer cannot hold depends on how NumPy was built."""
    return source.kind != "f" or target.kind in "fb"


@functools.cache
def _picks_second_zero(dtype: DType) -> bool:
    """Of 0.0 and -0.0, as the table has it. NumPy leaves that to the processor."""
    zeros = np.zeros(67, dtype)  # for its vector code, and for the rest
    return all(
        (np.signbit(ufunc(x[::step], -x[::step])) != np.signbit(x[0])).all()
        for ufunc in (np.minimum, np.maximum)
        for x in (zeros, -zeros)
        for step in (1, 2, -1)
    )


def exact_integers(dtype: DType) -> range:
    """The Python integers that every version of NumPy converts to this dtype in the same way."""
    if dtype.kind == "f":
        return range(-(2**53), 2**53)
    if dtype.kind == "b":
        return range(2)
    return range(np.iinfo(dtype).min, min(np.iinfo(dtype).max + 1, 2**63))
