"""`scipy.sparse.linalg`: solvers and decompositions, of sparse arrays and of dense handles."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import fallback, matrices
from teletensor._array.fallback import Declined
from teletensor._handles import conversions
from teletensor._handles.handle import TensorHandle
from teletensor.scipy import _fetching, _serving
from teletensor.scipy._serving import Call
from teletensor.scipy.sparse import _calling, _lending
from teletensor.scipy.sparse._held import is_held
from teletensor.scipy.sparse._probing import Outcome, Probe, known_shape
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import InvalidValueError

_module = _serving.Module(globals())
_SEEDS = ("rng", "random_state")
_ARRAYS = ("A", "x", "b", "x0", "v0", "M", "Minv", "OPinv")
# With any of these the function runs here: they print, call back, or take objects.
_LOCAL = ("callback", "show", "options", "M1", "M2", "restrt")
_INTEGER, _REAL = (
    specs.computed((), dtypes.INT64),
    specs.dense((), None)._replace(form=specs.NUMPY_SCALAR),
)


def _serves(names: str, count: int = 1) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the call, its first `count` arguments, and the others."""

    def add(server: Any) -> None:
        def serve(call: Call) -> Any:
            try:
                given = _arguments(call)
                first = [given.pop(name) for name in list(given)[:count]]
                return server(call, *first, given)
            except Declined:
                return _run_locally(call)

        _module.serves(names)(serve)

    return add


def _arguments(call: Call) -> dict[str, Any]:
    given = {}
    for name, x in call.given.items():
        if name.startswith("overwrite") or (x is None and name != "maxiter"):
            continue
        if name in _LOCAL or (name == "tol" and "rtol" in call.bound.signature.parameters):
            if x:
                raise Declined
        elif name in _ARRAYS and not isinstance(x, str):
            given[name] = x = matrices.plain(_calling.operand(x, *call.given.values()))
            if not (is_held(x) or isinstance(x, TensorHandle | np.ndarray)):
                raise Declined  # a LinearOperator
        else:
            given[name] = x.item() if isinstance(x, TensorHandle) and name in ("k", *_SEEDS) else x
    return given


def _run_locally(call: Call) -> Any:
    """Its sparse arguments are fetched within the download limit."""
    for name, x in call.given.items():
        call.given[name] = _lending.fetched(x) if is_held(x) else x
    args, kwargs = call.bound.args, call.bound.kwargs
    if not any(map(_serving.is_remote, call.given.values())):
        return call.function(*args, **kwargs)
    return fallback.run_locally(f"{call.name} with these arguments", call.function, args, kwargs)


def _short(call: Call) -> str:
    return call.name.rpartition(".")[2]


def _send(call: Call, args: list[Any], options: dict[str, Any], results: Any) -> Any:
    return _calling.send(f"linalg.{_short(call)}", args, options, results)


def _shape(x: Any, *, is_square: bool = False) -> tuple[Any, Any]:
    shape = known_shape(x)
    if len(shape) != 2 or (is_square and None not in shape and shape[0] != shape[1]):
        raise InvalidValueError(f"expected a {'square ' * is_square}matrix, not shape {shape}")
    return shape[0], shape[1]


def _check_rows(shape: tuple[Any, Any], b: Any) -> None:
    found = known_shape(b)
    if not found or (None not in (shape[0], found[0]) and shape[0] != found[0]):
        raise InvalidValueError(f"the shapes of A, {shape}, and of b, {found}, are incompatible")


def _floating(*arrays: Any) -> Any:
    """The dtype that they all have, if it is sure to be the result's too."""
    found = {x.dtype for x in arrays if hasattr(x, "dtype")}
    return found.pop() if len(found) == 1 and arrays[0].dtype.char in "fd" else None


@_serves("cg cgs bicg bicgstab gmres minres qmr tfqmr", 2)
def _iterate(call: Call, matrix: Any, b: Any, options: dict[str, Any]) -> Any:
    shape = _shape(matrix, is_square=True)
    _check_rows(shape, b)
    dtype = _floating(matrix, b, options.get("M"), options.get("x0"))
    x = specs.dense(shape[1:], dtype if dtype == np.float64 else None)
    return _send(call, [matrix, b], options, (x, _INTEGER))


@_serves("lsqr lsmr", 2)
def _least_squares(call: Call, matrix: Any, b: Any, options: dict[str, Any]) -> Any:
    _check_rows(shape := _shape(matrix), b)
    x = specs.dense(shape[1:], None)
    norms = (*[_REAL] * 6, x) if _short(call) == "lsqr" else [_REAL] * 5
    return _send(call, [matrix, b], options, (x, _INTEGER, _INTEGER, *norms))


def _identity_like(function: Any, matrix: Any, *args: Any, **kwargs: Any) -> Any:
    """A sample is singular."""
    if matrix.ndim != 2:
        return function(matrix, *args, **kwargs)
    eye = np.eye(*matrix.shape, dtype=matrix.dtype)
    return function(eye if isinstance(matrix, np.ndarray) else type(matrix)(eye), *args, **kwargs)


def _by_probe(call: Call, args: list[Any], options: dict[str, Any], small: Any = None) -> Any:
    """`small` stands for the arguments after the matrix."""

    def ask(probe: Probe) -> Outcome:
        samples = [probe.sample(x) for x in (args if small is None else [args[0], *small])]
        return probe.run(_short(call), _identity_like, call.function, *samples, **options)

    outcome = _calling.foresee(ask, args)
    return _calling.issue(f"linalg.{_short(call)}", outcome, *args, **options)


@_serves("spsolve spsolve_triangular", 2)
def _solve(call: Call, matrix: Any, b: Any, options: dict[str, Any]) -> Any:
    return _by_probe(call, [matrix, b], options)


@_serves("inv expm norm")
def _of_matrix(call: Call, matrix: Any, options: dict[str, Any]) -> Any:
    return _by_probe(call, [matrix], options)


@_serves("matrix_power", 2)
def _power(call: Call, matrix: Any, power: Any, options: dict[str, Any]) -> Any:
    power = operator.index(power)
    return _by_probe(call, [matrix, power], options, [min(power, 2 + power % 2)])


def _draw_start(
    call: Call, options: dict[str, Any], length: Any, distribution: str, *bounds: Any
) -> None:
    """A generator cannot travel, so it draws the start vector here, as SciPy would have."""
    for name in _SEEDS:
        if not isinstance(generator := options.get(name), int | np.integer | None):
            if length is None or options.get("solver", "arpack") != "arpack":
                raise Declined
            del options[name]
            is_converted = "rng" in call.bound.signature.parameters
            if is_converted and not hasattr(generator, "integers"):
                generator = np.random.default_rng(generator)
            if "v0" not in options:
                options["v0"] = getattr(generator, distribution)(*bounds, size=length)


@_serves("eigsh eigs")
def _eigenvalues(call: Call, matrix: Any, options: dict[str, Any]) -> Any:
    n, k = _shape(matrix, is_square=True)[0], operator.index(options.get("k", 6))
    if k <= 0:
        raise InvalidValueError(f"k must be greater than 0, not {k}")
    if matrix.dtype.kind == "c" and not isinstance(options.get("rng"), int | np.integer | None):
        raise Declined
    _draw_start(call, options, n, "uniform", -1.0, 1.0)
    is_symmetric = _short(call) == "eigsh"
    dtype = _floating(matrix, options.get("M")) if is_symmetric else None
    # For too large a k, SciPy gives all the eigenvalues of a dense matrix.
    count = k if is_held(matrix) or (n is not None and k < n - 1) else None
    values, vectors = specs.dense((count,), dtype), specs.dense((n, count), dtype)
    is_pair = options.get("return_eigenvectors", True)
    return _send(call, [matrix], options, (values, vectors) if is_pair else values)


@_serves("svds")
def _svds(call: Call, matrix: Any, options: dict[str, Any]) -> Any:
    (m, n), k = _shape(matrix), options.get("k", 6)
    least = None if m is None or n is None else min(m, n)
    is_propack = str(options.get("solver")).lower() == "propack"
    if int(k) != k or not 0 < k < (np.inf if least is None else least + is_propack):
        raise InvalidValueError("`k` must be an integer satisfying `0 < k < min(A.shape)`")
    _draw_start(call, options, least, "standard_normal")
    dtype, k = _floating(matrix), int(k)
    if options.get("solver", "arpack") != "arpack" and dtype != np.float64:
        dtype = None
    u, s, vh = (specs.dense(shape, dtype) for shape in ((m, k), (k,), (k, n)))
    wanted = options.get("return_singular_vectors", True)
    results = (u if wanted != "vh" else None, s, vh if wanted != "u" else None) if wanted else s
    return _send(call, [matrix], options, results)


class _Factors:
    """SciPy's `SuperLU`, which stays here. Its own `solve` would take no handle."""

    def __init__(self, factors: Any) -> None:
        self._factors = factors
        self.solve = _fetching.wrap(factors.solve)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._factors, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._factors)


def _factorised(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    found = _fetching.call(function, args, kwargs)
    return _fetching.wrap(found) if callable(found) else _Factors(found)


for _name in ("splu", "spilu", "factorized"):
    globals()[_name] = _fetching.wrap(vars(_module.original)[_name], _factorised)


def _as_operator(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """It keeps its argument, so the local copy has to follow later writes."""

    def kept(x: Any) -> Any:
        return conversions.local_view(x, np.asarray) if isinstance(x, TensorHandle) else x

    return function(*map(kept, args), **{name: kept(x) for name, x in kwargs.items()})


def _with_local_products(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A handle from an operator would take all of the solver's small steps to the server."""

    def local(x: Any) -> Any:
        return (lambda block: np.array(x(block))) if inspect.isroutine(x) else x

    return _fetching.call(
        function, list(map(local, args)), {k: local(x) for k, x in kwargs.items()}
    )


aslinearoperator = _fetching.wrap(_module.original.aslinearoperator, _as_operator)
lobpcg = _fetching.wrap(_module.original.lobpcg, _with_local_products)
_fetching.wrap_methods(_module.original.LinearOperator, "dot __rmul__ __truediv__ __pow__")
_fetching.add_the_rest(globals(), _module.original)
