"""The errors that an op can meet in its inputs' values, once its rule has accepted their specs."""

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Scalar
from teletensor_protocol.errors import (
    DivisionByZeroError,
    Error,
    FailedAssertionError,
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    LinearAlgebraError,
    NumberOverflowError,
    RemoteFloatingPointError,
    RemoteRuntimeWarning,
)
from teletensor_protocol.ops import ERRSTATE, NAMED_INPUTS, Attrs, Effect, Op, elementwise
from teletensor_protocol.specs import Spec

if TYPE_CHECKING:
    from teletensor_protocol.functions import Function

Errors: TypeAlias = tuple[type[Error], ...]
# Takes an op's inputs and attributes, and says whether such an op can fail.
_Condition: TypeAlias = Callable[[Sequence[Spec], dict[str, Any]], object]

# Ends the name of a condition in `errstate` that is to fail as a RuntimeWarning.
AS_WARNING = ":warning"

_TABLE: dict[str, list[tuple[Errors, _Condition]]] = {}
_of_functions: "weakref.WeakKeyDictionary[Function, Errors]" = weakref.WeakKeyDictionary()


def _fail(names: str, *errors: type[Error], when: _Condition = lambda inputs, attrs: True) -> None:
    for name in names.split():
        _TABLE.setdefault(name, []).append((errors, when))


def _has_kind(x: Spec, kinds: str) -> bool:
    return x.dtype is None or x.dtype.kind in kinds


def _is_integer_power(inputs: Sequence[Spec], attrs: dict[str, Any]) -> bool:
    """A negative Python integer counts as an array here."""
    base, exponent = inputs[0], inputs[-1]
    return _has_kind(base, "biu") and _has_kind(exponent, "i") and _is_array(exponent)


def _combines_integer_powers(inputs: Sequence[Spec], attrs: dict[str, Any]) -> bool:
    operands = inputs[:3:2]  # an update's base and operand, or what is reduced
    return attrs.get("combine") in ("pow", "power") and _is_integer_power(operands, attrs)


def _is_array(x: Spec) -> bool:
    return x.form != specs.PYTHON_SCALAR


def _has_positions(indices: Sequence[Spec]) -> bool:
    return any(_has_kind(x, "iu") for x in indices)


def _fills_a_mask(inputs: Sequence[Spec], attrs: dict[str, Any]) -> bool:
    """The number of values has to be the number of true elements."""
    is_one_value = inputs[2].shape is not None and set(inputs[2].shape) <= {1}
    return not is_one_value and any(_has_kind(x, "b") for x in inputs[3:])


def _has_masks_to_pair(indices: Sequence[Spec]) -> bool:
    return len(indices) > 1 and any(_has_kind(x, "b") for x in indices)


def _has_optional_inputs(inputs: Sequence[Spec], attrs: dict[str, Any]) -> bool:
    return NAMED_INPUTS in attrs


def _checks_bounds(inputs: Sequence[Spec], attrs: dict[str, Any]) -> bool:
    return attrs.get("mode") not in ("wrap", "clip")


_fail("cholesky eig eigh eigvals eigvalsh inv lstsq pinv solve svd", LinearAlgebraError)
_fail("condition_number matrix_rank polyfit roots", LinearAlgebraError)
_fail("poly_from_roots", LinearAlgebraError, when=lambda xs, _: len(xs[0].shape or ()) != 1)
_fail("matrix_power", LinearAlgebraError, when=lambda _, attrs: attrs["n"] < 0)
_fail(
    "norm",
    LinearAlgebraError,
    when=lambda inputs, attrs: (
        attrs.get("ord") in (2, -2, "nuc") and len(inputs[0].shape or ()) > 1
    ),
)
_fail("delete insert reduceat take_along_axis", InvalidIndexError)
_fail("take", InvalidIndexError, when=_checks_bounds)
_fail("gather", InvalidIndexError, when=lambda xs, _: _has_positions(xs[1:]))
_fail("gather", InvalidIndexError, when=lambda xs, _: _has_masks_to_pair(xs[1:]))
_fail("scatter", InvalidIndexError, when=lambda xs, _: _has_positions(xs[3:]))
_fail("scatter", InvalidIndexError, when=lambda xs, _: _has_masks_to_pair(xs[3:]))
_fail("scatter", InvalidValueError, when=_fills_a_mask)
_fail("pow", InvalidValueError, when=_is_integer_power)
_fail(
    "accumulate reduce reduceat scatter strided_update",
    InvalidValueError,
    when=_combines_integer_powers,
)
_fail("choose ravel_multi_index", InvalidValueError, when=_checks_bounds)
_fail("bincount digitize geomspace insert unravel_index", InvalidValueError)
_fail("histogram histogramdd", InvalidValueError, InvalidIndexError, NumberOverflowError)
_fail("nanpercentile nanquantile percentile quantile", InvalidValueError)
_fail("nanargmax nanargmin", InvalidValueError, when=lambda xs, _: _has_kind(xs[0], "fc"))
_fail("interp random_choice repeat searchsorted", InvalidValueError, when=_has_optional_inputs)
_fail("average", DivisionByZeroError, when=_has_optional_inputs)
_fail("cov", InvalidValueError, InvalidTypeError, DivisionByZeroError, when=_has_optional_inputs)
_fail(
    "random_sample",
    InvalidValueError,
    LinearAlgebraError,
    NumberOverflowError,
    when=lambda inputs, _: any(map(_is_array, inputs[1:])),
)
_fail("nn_sparse_softmax_cross_entropy nn_sparse_softmax_residual", InvalidValueError)
_fail("as_element", InvalidValueError, NumberOverflowError)
_fail(
    "max min nanmax nanmin nanprod nansum pad prod reduce sum",
    InvalidValueError,
    NumberOverflowError,
    when=lambda _, attrs: {"initial", "values"} & set(attrs.get(NAMED_INPUTS, ())),
)
_fail("nn_check_numerics", InvalidValueError)
_fail("assert", FailedAssertionError)

_MOVING = """argmax argmin argpartition argsort concat constant copy delete eye gather imag lexsort
    nonzero ones partition real repeat roll searchsorted sort stack take take_along_axis tile tril
    triu unique zeros"""
# These take one array of any size, even none.
_FOR_ANY_SHAPE = {
    *(op.name for op in elementwise.BY_UFUNC.values()),
    *"""all any argsort astype clip copy count_nonzero cumprod cumsum full_like identity imag mean
    median nanmean nansum nonzero permute_dims prod real round sort std stop_gradient sum unique var
    where""".split(),  # noqa: SIM905
}
_QUIET = frozenset(_MOVING.split())
_DIVIDING = ("divmod", "floor_divide", "fmod", "reciprocal", "remainder")


def errors_of(op: Op, attrs: Attrs, operands: Sequence[Spec | Scalar]) -> Errors:
    """Want of memory is left out, since any op can meet that."""
    options, inputs = dict(attrs), list(map(_spec_of, operands))
    name, own = (options["function"], inputs[1:]) if op.name == "with_out" else (op.name, inputs)
    rows = _TABLE.get(name, ())
    found = [error for errors, applies in rows if applies(own, options) for error in errors]
    for condition in options.get(ERRSTATE, ()):
        found.append(
            RemoteRuntimeWarning if condition.endswith(AS_WARNING) else RemoteFloatingPointError
        )
    if op.reference and any(type(x) is int and not _fits(x, inputs) for x in operands):
        found.append(NumberOverflowError)  # such an op has no probe
    if op.effect is Effect.CALL:
        from teletensor_protocol.functions import named_in  # it loads protobuf

        found += [error for body in named_in(attrs) for error in _errors_in(body)]
    if not all(x.is_known for x in inputs):  # the rule has only guessed
        has_one_array = sum(x.shape != () for x in inputs) == 1
        if not (has_one_array and _takes_any_shape(op, options)):
            found += [InvalidValueError, InvalidIndexError]
        if any(x.dtype is None for x in inputs):
            found.append(InvalidTypeError)
    return tuple(dict.fromkeys(found))


def _spec_of(x: Any) -> Spec:
    if isinstance(x, Spec):
        return x
    spec = specs.SCALAR_SPECS[type(x)]
    return spec._replace(form=specs.NUMPY_SCALAR) if type(x) is int and x < 0 else spec


def _fits(number: int, inputs: Sequence[Spec]) -> bool:
    kinds = [np.iinfo(x.dtype) for x in inputs if x.dtype is not None and x.dtype.kind in "iu"]
    return all(kind.min <= number <= kind.max for kind in kinds)


def _takes_any_shape(op: Op, attrs: dict[str, Any]) -> bool:
    if op.name == "getitem":
        return not any(term.lstrip("-").isdigit() for term in attrs["index"])
    if op.name == "reshape":
        return set(attrs["shape"]) - {1} == {-1}
    return op.name in _FOR_ANY_SHAPE


def _errors_in(function: "Function") -> Errors:
    from teletensor_protocol.functions import Ref, input_specs

    if function not in _of_functions:
        known = {Ref(name, 0): spec for name, spec in function.parameters.items()}
        found: set[type[Error]] = set()
        for node in function.nodes:
            inputs = input_specs(node, known)
            operands = [known[x] if isinstance(x, Ref) else x for x in node.inputs]
            found.update(errors_of(node.op, node.attrs, operands))
            outputs = node.op.infer(inputs, node.attrs)
            known.update((Ref(node.name, index), spec) for index, spec in enumerate(outputs))
        _of_functions[function] = tuple(found)
    return _of_functions[function]


def can_signal(op: Op, attrs: Attrs, inputs: Sequence[Spec]) -> bool:
    """Whether `np.errstate` may bear on the op. It has no say in ops that are not NumPy's."""
    computes = op.effect is Effect.NEW or op.effect is Effect.UPDATE
    if not computes or op.name in _QUIET or op.name.startswith(("nn_", "random_")):
        return False
    name = dict(attrs).get("combine") or op.name
    if op.effect is Effect.UPDATE and name == op.name:  # an assignment, which may be a cast
        return _has_kind(inputs[2], "fc") and inputs[2].dtype != inputs[0].dtype
    kinds = {"f" if x.dtype is None else x.dtype.kind for x in op.infer(inputs, attrs)}
    if kinds <= {"b"}:
        return False
    has_floats = not kinds.isdisjoint("fc") or any(_has_kind(x, "fc") for x in inputs)
    return has_floats or name in _DIVIDING or _is_scalar_arithmetic(op, inputs)


def _is_scalar_arithmetic(op: Op, inputs: Sequence[Spec]) -> bool:
    """NumPy's integer scalars report an overflow, where its arrays wrap round."""
    is_arithmetic = op.name in ("abs", "add", "multiply", "negative", "subtract")
    return is_arithmetic and all(x.form != specs.ARRAY for x in inputs)
