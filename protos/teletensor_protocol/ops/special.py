"""The ufuncs of `scipy.special`, as one elementwise op."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidValueError, UnsupportedError, quote
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._op import op
from teletensor_protocol.ops._traits import Signals
from teletensor_protocol.specs import Spec

# What `zeta`, `lambertw` and the spherical Bessel functions are made of.
_PRIVATE = {"_lambertw", "_riemann_zeta", "_zeta"} | {
    f"_spherical_{kind}n{suffix}" for kind in "ijky" for suffix in ("", "_d")
}


@functools.cache
def ufuncs() -> dict[str, np.ufunc]:
    """Those of this machine's SciPy. With `SCIPY_ARRAY_API`, its public names wrap some."""
    from scipy.special import _ufuncs  # it takes longer to load than all the rest

    return {
        name: x
        for name, x in vars(_ufuncs).items()
        if isinstance(x, np.ufunc) and not x.signature and (name[0] != "_" or name in _PRIVATE)
    }


def ufunc_named(function: str) -> np.ufunc:
    if function not in ufuncs():
        raise UnsupportedError(f"this version of scipy.special has no ufunc {quote(function)}")
    return ufuncs()[function]


def signature_of(loop: Strings) -> tuple[DType, ...]:
    return tuple(map(dtypes.named, loop))


def choose_loop(ufunc: np.ufunc, *inputs: Spec) -> Strings:
    """As NumPy does. A Python number has only a kind, and adapts to the arrays."""
    given = [
        type(x.stand_in()) if x.form == specs.PYTHON_SCALAR and x.dtype.kind != "b" else x.dtype
        for x in inputs
    ]
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    return tuple(dtypes.NAMES[dtypes.canonical(x)] for x in loop)


@functools.lru_cache(maxsize=1024)
def _bound(function: str, loop: Strings) -> Callable[..., Any]:
    ufunc = ufunc_named(function)
    if not loop:
        return ufunc
    return functools.partial(ufunc, signature=signature_of(loop), casting="unsafe")


def compute(*operands: Any, function: str, loop: Strings = (), **options: Any) -> Any:
    return _bound(function, loop)(*operands, **options)


def _probe(*operands: Any, function: str, loop: Strings = ()) -> None:
    """It computes no element, since one can take for ever."""
    _bound(function, loop)(*operands, out=(None,) * ufunc_named(function).nout, where=False)


@op(
    label="scipy.special",
    probe=_probe,
    kernel_into=compute,
    is_elementwise=True,
    sizing=_sizing.broadcasting,
    signals=Signals.NEVER,
)
def scipy_special(*inputs: Spec, function: str, loop: Strings = ()) -> list[Spec]:
    """`loop` names the dtypes of its inputs and results.

    A client that knows its inputs' dtypes gives it, since versions of SciPy choose differently.
    """
    ufunc = ufunc_named(function)
    if len(inputs) != ufunc.nin:
        raise InvalidValueError(f"{function} takes {ufunc.nin} inputs, not {len(inputs)}")
    if loop and len(loop) != ufunc.nargs:
        raise InvalidValueError(f"a loop of {function} has {ufunc.nargs} dtypes, not {len(loop)}")
    signature = signature_of(loop or choose_loop(ufunc, *inputs))
    ufunc.resolve_dtypes((*signature[: ufunc.nin], *[None] * ufunc.nout), signature=signature)
    shape = shapes.broadcast(*(x.shape for x in inputs))
    order = specs.iteration_order(shape, *inputs)
    return [specs.computed(shape, dtype, order) for dtype in signature[ufunc.nin :]]
