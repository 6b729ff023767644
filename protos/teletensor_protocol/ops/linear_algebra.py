"""Products of matrices and tensors."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import layout, shapes, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidValueError, LimitError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._mirror import mirror, mirrored, ranked
from teletensor_protocol.ops._op import Op, op
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec

Label: TypeAlias = str | int
_MAX_MIRRORED_LABELS = 14
_MAX_FACTORS = 128  # NumPy's search for a good order takes cubic time
_MAX_OPTIMAL_FACTORS = 7  # and for the best, factorial time


def _transposed(shape: Dims, transpose: bool) -> Dims:
    if len(shape) < 1 + transpose:
        raise InvalidValueError(f"an input of shape {shape} does not have enough dimensions")
    return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape


def _matmul(x1: Any, x2: Any, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return np.matmul(x1.mT if transpose_a else x1, x2.mT if transpose_b else x2)


@op(kernel=_matmul, sizing=_sizing.matmul)
def matmul(x1: Spec, x2: Spec, *, transpose_a: bool = False, transpose_b: bool = False) -> Spec:
    dtype = np.result_type(x1.dtype, x2.dtype)
    if x1.shape is None or x2.shape is None:
        return specs.dense(None, dtype)
    left, right = _transposed(x1.shape, transpose_a), _transposed(x2.shape, transpose_b)
    if not shapes.agree(left[-1], right[-2:][0]):
        raise InvalidValueError(f"shapes {left} and {right} do not match in their core dimension")
    batch = shapes.broadcast(left[:-2], right[:-2]) or ()
    shape = (*batch, *left[-2:-1], *right[1:][-1:])
    if x1.strides is None or x2.strides is None:
        return specs.computed(shape, dtype)
    stacks = [(x.shape[:-2], x.strides[:-2]) for x in (x1, x2)]
    order = (*layout.iteration_order(len(batch), stacks), *range(len(batch), len(shape)))
    return specs.computed(shape, dtype, order)


def _contracted(function: Callable[..., Any], x1: Spec, x2: Spec) -> list[Spec]:
    ranks = len(x1.shape), len(x2.shape)
    return mirror(function, x1, x2, rank=sum(ranks) - 2 * all(ranks))


@ranked(np.dot, sizing=_sizing.dot, kernel=np.dot)
def dot(x1: Spec, x2: Spec) -> list[Spec]:
    """Sums over the last axis of x1 and the last but one of x2."""
    return _contracted(np.dot, x1, x2)


@ranked(np.inner, sizing=_sizing.inner)
def inner_product(x1: Spec, x2: Spec) -> list[Spec]:
    """Sums over the last axis of both."""
    return _contracted(np.inner, x1, x2)


def _vecdot(x1: Any, x2: Any, **options: Any) -> Any:
    return np.vecdot(x1, x2, **options)


@mirrored(_vecdot, sizing=_sizing.vecdot, kernel=np.vecdot)
def vecdot(x1: Spec, x2: Spec, *, axis: int = -1) -> None:
    """x1 is conjugated."""


BY_UFUNC: dict[np.ufunc, Op] = {np.matmul: matmul, np.vecdot: vecdot}
if hasattr(np, "matvec"):  # since NumPy 2.2

    @ranked(np.matvec)
    def matvec(x1: Spec, x2: Spec) -> list[Spec]:
        """Each matrix times its vector."""
        return mirror(np.matvec, x1, x2, rank=max(len(x1.shape) - 1, len(x2.shape)))

    @ranked(np.vecmat)
    def vecmat(x1: Spec, x2: Spec) -> list[Spec]:
        """Each vector, conjugated, times its matrix."""
        return mirror(np.vecmat, x1, x2, rank=max(len(x1.shape), len(x2.shape) - 1))

    BY_UFUNC |= {np.matvec: matvec, np.vecmat: vecmat}


@mirrored(np.cross)
def cross(x1: Spec, x2: Spec, *, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> None:
    """The cross product of the vectors along those axes."""


def _check_factors(factors: Sequence[Spec]) -> None:
    if len(factors) > _MAX_FACTORS:
        raise LimitError(f"takes at most {_MAX_FACTORS} inputs, not {len(factors):,}")


def _multi_dot(*arrays: Any) -> Any:
    return np.linalg.multi_dot(arrays)


@ranked(_multi_dot)
def multi_dot(*arrays: Spec) -> list[Spec]:
    """Their product, taken in the cheapest order."""
    _check_factors(arrays)
    return _contracted(_multi_dot, *arrays) if len(arrays) == 2 else mirror(_multi_dot, *arrays)


@ranked(lambda x1, x2, axes1, axes2: np.tensordot(x1, x2, (axes1, axes2)))
def tensordot(x1: Spec, x2: Spec, *, axes1: Ints, axes2: Ints) -> Spec:
    first = shapes.axis_indices(axes1, len(x1.shape))
    second = shapes.axis_indices(axes2, len(x2.shape))
    summed = tuple(x1.shape[axis] for axis in first), tuple(x2.shape[axis] for axis in second)
    if not shapes.compatible(*summed):
        raise InvalidValueError(f"shapes {x1.shape} and {x2.shape} differ in the summed axes")
    shape = [n for axis, n in enumerate(x1.shape) if axis not in first]
    shape += [n for axis, n in enumerate(x2.shape) if axis not in second]
    return specs.dense(tuple(shape), np.result_type(x1.dtype, x2.dtype))


def einsum_strategy(optimize: str | None, factors: int, path: Ints | None = None) -> Any:
    """What NumPy is asked for. Its search for the best order grows factorially."""
    if path is not None:
        steps = itertools.groupby(path, lambda position: position >= 0)
        return ["einsum_path", *(tuple(step) for is_step, step in steps if is_step)]
    is_too_long = optimize == "optimal" and factors > _MAX_OPTIMAL_FACTORS
    return "greedy" if is_too_long else optimize or False


def _einsum(
    *operands: Any,
    subscripts: str,
    optimize: str | None = None,
    path: Ints | None = None,
    **options: Any,
) -> Any:
    strategy = einsum_strategy(optimize, len(operands), path)
    return np.einsum(subscripts, *operands, optimize=strategy, **options)


@ranked(_einsum, computes_in_out=True)
def einsum(
    *operands: Spec,
    subscripts: str,
    optimize: str | None = None,
    path: Ints | None = None,
    dtype: DType | None = None,
    casting: str = "safe",
) -> list[Spec]:
    """`path` has the steps of `np.einsum_path`, each ended by -1. It overrides `optimize`."""
    _check_factors(operands)
    if path is not None and not 0 < len(path) <= 4 * len(operands):
        raise InvalidValueError(f"{quote(path)} is not a path through {len(operands)} operands")
    if optimize not in (None, "greedy", "optimal"):
        raise InvalidValueError(f"optimize must be 'greedy' or 'optimal', not {quote(optimize)}")
    options: dict[str, Any] = {"subscripts": subscripts, "optimize": optimize}
    options |= {"dtype": dtype, "casting": casting, "path": path}
    mirror(_einsum, *operands, shapes=[()], limit=1, **options)  # NumPy checks the subscripts
    terms, output = einsum_labels(subscripts, [len(x.shape) for x in operands])
    sizes: dict[Label, list[Dims]] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, n in zip(term, x.shape, strict=True):
            if not shapes.agree(n, x.shape[term.index(label)]):
                raise InvalidValueError(f"the subscript {label!r} has two sizes in {x.shape}")
            sizes.setdefault(label, []).append((n,))
    size = {label: shapes.broadcast(*seen) or () for label, seen in sizes.items()}
    shape = tuple(size[label][0] for label in output)
    limit = 2 if len(sizes) <= _MAX_MIRRORED_LABELS else 1
    return mirror(_einsum, *operands, shapes=[shape], limit=limit, **options)


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The label of each axis of each operand and of the result, for valid subscripts.

    An axis under an ellipsis is labelled with its position from that ellipsis's end.
    """

    def labels(term: str, hidden: int) -> list[Label]:
        before, dots, after = term.partition("...")
        return [*before, *range(-hidden if dots else 0, 0), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return list(map(labels, terms, hidden)), labels(right, max(hidden))
