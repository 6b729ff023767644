"""The ops of `scipy.sparse.linalg`."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import linalg

from teletensor_server.bundled.scipy.sparse import operands
from teletensor_server.bundled.scipy.sparse.operands import Operand, served, unbounded
from teletensor_server.packs import PackOp

_STEP_SECONDS = 1e-4  # of Python, in a turn of a solver's loop


def _iterating(matrix: Any, b: Any, *, maxiter: Any = None, M: Any = None, **_: Any) -> float:
    """For the solvers whose turn is two products at most."""
    turns = 10 * matrix.shape[0] if maxiter is None else abs(maxiter)
    stored = sum(x.size + 10 * sum(x.shape) for x in operands.arrays_in([matrix, M]))
    return operands.linear(matrix, M) + float(turns * (_STEP_SECONDS + stored * 1e-8))


def _norm(x: Any, ord: Any = None, axis: Any = None) -> float:
    return unbounded() if ord == 2 else 4 * operands.linear(x)  # that is a singular value


def _solvers(
    names: str, count: int, options: str, seconds: Callable[..., float] = unbounded, **kwargs: Any
) -> dict[str, PackOp]:
    """SuperLU and ARPACK can crash on a singular matrix, so even a small one gets a process."""
    functions = {name: _of_this_version(vars(linalg)[name]) for name in names.split()}
    return {
        name: served(function, seconds, count=count, options=options, **kwargs)
        for name, function in functions.items()
    }


def _of_this_version(function: Callable[..., Any]) -> Callable[..., Any]:
    """The client's SciPy may have another name for the seed, or one where this has none."""
    parameters = inspect.signature(function).parameters

    def call(*args: Any, **kwargs: Any) -> Any:
        if "rng" in kwargs and "rng" not in parameters:
            generator = np.random.default_rng(kwargs.pop("rng"))
            if "random_state" in parameters:
                kwargs["random_state"] = generator
            elif kwargs.get("v0") is None:
                kwargs["v0"] = generator.uniform(-1, 1, args[0].shape[0])
        return function(*args, **kwargs)

    return call


_ITERATIVE = "x0 rtol atol maxiter M"
_ARPACK = "k M sigma which v0 ncv maxiter tol return_eigenvectors Minv OPinv rng"
_SVDS = "k ncv tol which v0 maxiter return_singular_vectors solver rng random_state"

OPS = {
    **_solvers("cg cgs bicg bicgstab tfqmr", 2, _ITERATIVE, _iterating, make=Operand.shared),
    **_solvers("minres", 2, "x0 rtol shift maxiter M check", _iterating, make=Operand.shared),
    **_solvers("gmres", 2, f"{_ITERATIVE} restart callback_type", make=Operand.shared),
    **_solvers("qmr", 2, "x0 rtol atol maxiter", _iterating, make=Operand.shared),
    **_solvers("lsqr", 2, "damp atol btol conlim iter_lim calc_var x0", make=Operand.shared),
    **_solvers("lsmr", 2, "damp atol btol conlim maxiter x0", make=Operand.shared),
    **_solvers("spsolve", 2, "permc_spec use_umfpack", make=lambda x: x.shared().copy()),
    **_solvers("spsolve_triangular", 2, "lower unit_diagonal", make=lambda x: x.shared().copy()),
    **_solvers("inv expm", 1, ""),
    **_solvers("matrix_power", 2, ""),
    **_solvers("eigsh", 1, f"{_ARPACK} mode"),
    **_solvers("eigs", 1, f"{_ARPACK} OPpart"),
    **_solvers("svds", 1, _SVDS, make=Operand.shared),
    **_solvers("norm", 1, "ord axis", _norm),
}
