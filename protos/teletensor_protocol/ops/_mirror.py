"""Rules that ask NumPy, by running it on miniatures of the inputs.

A miniature has its input's dtype, rank and memory order. Its dimensions are small, but equal,
smaller or larger wherever the real ones are. So NumPy makes its own checks, and a dimension of
its result that came from an input can be read back.
"""

import contextlib
import functools
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, layout, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidAxisError, InvalidTypeError, LimitError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._op import Op, Rule, op
from teletensor_protocol.ops._traits import Needs
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec

Fill: TypeAlias = Callable[[Ints, DType], Array]

_LARGEST_KEPT = 3  # up to here a size can have a meaning of its own, as in a cross product
_MAX_ELEMENTS = 1 << 23  # no memory is reserved for a rule
_FLATTENING_AXIS = -(2**31)  # NumPy's C code takes it for None


class _Quiet:
    """Ignores warnings while any thread is inside.

    `catch_warnings` is not safe between threads, and under a lock one slow rule would stop all.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._inside = 0
        self._restoring = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._restoring.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore")
            self._inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restoring.close()


_quiet = _Quiet()


def check_small(*shapes: Iterable[int]) -> None:
    """That a rule can afford arrays of these shapes. An empty one costs NumPy time too."""
    if sum(math.prod(filter(None, shape)) for shape in shapes) > _MAX_ELEMENTS:
        raise LimitError("its inputs and results have too many dimensions")


def identities(shape: Ints, dtype: DType) -> Array:
    """The fill for routines that refuse a singular matrix."""
    if len(shape) < 2:
        return np.ones(shape, dtype)
    return np.broadcast_to(np.eye(shape[-2], shape[-1], dtype=dtype), shape)


def _miniature(x: Spec, shape: Ints, fill: Fill) -> Any:
    values = fill(shape, x.dtype)
    if x.form != specs.ARRAY:
        return values.item() if x.form == specs.PYTHON_SCALAR else values[()]
    if x.strides in (None, (), (1,)):
        return values.copy()
    order = x.order or ()
    stored = [shape[axis] for axis in order]
    has_gaps = not layout.is_row_major(*(tuple(s[a] for a in order) for s in (x.shape, x.strides)))
    array = np.empty((*stored, 1 + has_gaps), x.dtype)[..., 0].transpose(layout.inverse(order))
    array[...] = values
    if 0 not in x.strides or fill is identities:
        return array
    return np.broadcast_to(array[tuple(slice(None if s else 1) for s in x.strides)], shape)


def mirror(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    shapes: Sequence[Dims] | None = None,
    fill: Fill = np.ones,
    limit: int | None = None,
    rank: int | None = None,
    **keywords: Any,
) -> list[Spec]:
    """The specs of `function(*inputs, **keywords)`, where any argument can be a spec.

    Give `shapes` if the results have dimensions that no input has. If the caller has also
    checked the inputs' dimensions, `limit` can cut them all down to it. Give `rank` if a result
    can have more of the inputs' dimensions than any one input.
    """
    given = [x for x in (*inputs, *keywords.values()) if isinstance(x, Spec)]
    large = {n for x in given for n in x.shape if n is None or n > _LARGEST_KEPT}
    ranked = sorted(large, key=lambda n: math.inf if n is None else n)
    small = {n: size for size, n in enumerate(ranked, _LARGEST_KEPT + 1)}
    real = {size: n for n, size in small.items()}

    miniatures = [tuple([small.get(n, n) for n in x.shape]) for x in given]
    if limit:
        miniatures = [tuple([min(n, limit) for n in shape]) for shape in miniatures]
    shrunk = {x.shape: shape for x, shape in zip(given, miniatures, strict=True)}

    def shrink(x: Any) -> Any:
        return _miniature(x, shrunk[x.shape], fill) if isinstance(x, Spec) else x

    check_small(*miniatures)
    # However the inputs are broadcast, a result is no larger than their largest dimensions make.
    sizes = [n for shape in (set(miniatures) if rank is None else miniatures) for n in shape]
    check_small(sorted(sizes, reverse=True)[: rank or max(map(len, miniatures), default=0)])
    if keywords.get("axis") in (_FLATTENING_AXIS, (_FLATTENING_AXIS,)):
        raise InvalidAxisError(f"axis {_FLATTENING_AXIS} is out of bounds")

    try:
        with _quiet:
            results = function(*map(shrink, inputs), **{k: shrink(x) for k, x in keywords.items()})
    except AttributeError as error:  # some of NumPy's functions take a number for an array
        raise InvalidTypeError(f"cannot take these arguments: {error}") from None
    except (ValueError, IndexError) as error:
        quoted = map(int, re.findall(r"\d+", str(error)))
        if isinstance(error, np.exceptions.AxisError) or all(real.get(n, n) == n for n in quoted):
            raise
        listed = " and ".join(str(x.shape) for x in given)
        raise type(error)(f"cannot take inputs of shape {listed} with these arguments") from None
    results = results if isinstance(results, tuple | list) else [results]
    shapes = shapes or [tuple(real.get(n, n) for n in np.shape(x)) for x in results]
    return [_spec_like(x, shape) for x, shape in zip(results, shapes, strict=True)]


def _spec_like(result: Any, shape: Dims) -> Spec:
    array = np.asarray(result)
    dtype = dtypes.canonical(array.dtype)
    if not isinstance(result, np.ndarray):
        return specs.computed(shape, dtype)
    return specs.dense(shape, dtype, specs.order_of(array) if array.ndim == len(shape) else None)


def mirrored(
    reference: Callable[..., Any], *, fill: Fill = np.ones, **traits: Any
) -> Callable[[Callable[..., None]], Op]:
    """Adds an op whose results have no dimensions but its inputs'.

    The decorated function names the inputs and attributes, and makes any further checks.
    """

    def add(declaration: Callable[..., None]) -> Op:
        @functools.wraps(declaration)
        def rule(*inputs: Spec, **keywords: Any) -> list[Spec]:
            declaration(*inputs, **keywords)
            return mirror(reference, *inputs, fill=fill, **keywords)

        return op(reference=reference, **{"needs": Needs.RANKS, **traits})(rule)

    return add


def ranked(
    reference: Callable[..., Any], name: str | None = None, **traits: Any
) -> Callable[[Rule], Op]:
    """Adds an op whose rule copes with unknown dimensions."""
    return op(name, needs=Needs.RANKS, reference=reference, **traits)


def sized(
    reference: Callable[..., Any], name: str | None = None, **traits: Any
) -> Callable[[Rule], Op]:
    """Adds an op whose rule computes with its inputs' dimensions."""
    return op(name, needs=Needs.SHAPES, reference=reference, **traits)
