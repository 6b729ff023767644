"""Random numbers that are drawn on the server.

A seed gives the numbers that `numpy.random.default_rng` gives for it, on the server's NumPy.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array.creation import Input, arange, as_handle
from teletensor._array.outputs import into
from teletensor._array.variable import Variable
from teletensor._core import dispatch, scope, sharing
from teletensor._core.device import device_of, target_of
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell, StateCell, Target
from teletensor._handles import updates
from teletensor._handles.apply import find_target, is_remote, read, to_operands, yield_to_updated
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import attributes, ops, shapes
from teletensor_protocol.errors import InvalidTypeError, translating
from teletensor_protocol.ops import Op

__all__ = ["Generator", "default_rng"]


def _distribution(name: str, /, **parameters: float | None) -> Callable[..., TensorHandle]:
    """A method that takes these parameters, with these defaults, and then `size`."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [
            inspect.Parameter("self", kind),
            *(
                inspect.Parameter(key, kind, default=inspect.Parameter.empty if x is None else x)
                for key, x in parameters.items()
            ),
            inspect.Parameter("size", kind, default=None),
        ]
    )

    def method(*args: Any, **kwargs: Any) -> TensorHandle:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self, *given, size = bound.args
        return self._sample(name, given, size)  # type: ignore[no-any-return]

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"As `numpy.random.Generator.{name}`."
    method.__signature__ = signature  # type: ignore[attr-defined]
    return method


class Generator:
    """Made by `default_rng`. Its methods are those of NumPy's Generator, and never wait.

    Parameters can be handles. Its arrays are in the context of its first draw, unless it was given
    a device.
    """

    def __init__(
        self, bits: np.random.PCG64, *, is_seeded: bool = True, device: str | None = None
    ) -> None:
        self._bits = bits
        self._device = device
        self._state: TensorHandle | None = None
        self._spawned: Variable | None = None  # how many children, once a name holds it
        self._checker = np.random.default_rng(0)
        # One that a function seeds starts anew at each call. Any other lives outside functions.
        self._trace = dispatch.active_trace.get() if is_seeded else None
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return "teletensor.random.Generator(PCG64)"

    def _first_state(self, target: Target) -> TensorHandle:
        home = self._trace if self._trace is not None and self._trace.is_open else None
        if home is None and (trace := dispatch.active_trace.get()) is not None:
            target = trace.device_target or scope.default_target()
        if home is None and self._device is not None:
            target = target_of(self._device, target)
        elif isinstance(target, DeviceTarget):  # where one draw runs says nothing about the next
            target = target.home
        if home is None and isinstance(target, DeviceTarget) and target.part_count > 1:
            streams = self._bits.spawn(target.part_count)
            parts = [ops.random.pack_state(bits.state) for bits in streams]
            return TensorHandle(StateCell(target.put_parts(parts)))
        packed = ops.random.pack_state(self._bits.state)
        state = TensorHandle(StateCell((home or target).put(packed, packed.dtype)))
        if home is not None:
            home.note_state(state)
        return state

    def _state_in(self, target: Target) -> TensorHandle:
        with self._lock:
            if self._state is None:
                self._state = self._first_state(target)
            return self._state

    def _spawned_in(self, target: Target) -> Variable:
        with self._lock:
            if self._spawned is None:
                count = np.array(self._seed()["n_children_spawned"])
                self._spawned = Variable(TensorHandle(Cell(target.put(count, count.dtype))))
            return self._spawned

    def _seed(self) -> dict[str, Any]:
        """What `spawn` goes by, in a form for JSON."""
        sequence: Any = self._bits.seed_seq
        return {key: np.asarray(x, object).tolist() for key, x in sequence.state.items()}

    @classmethod
    def _on(cls, state: TensorHandle, spawned: Variable, seed: dict[str, Any]) -> Generator:
        generator = cls(np.random.PCG64(np.random.SeedSequence(**seed)), is_seeded=False)
        generator._state, generator._spawned = state, spawned
        return generator

    def _draw(self, op: Op, /, *inputs: Any, **keywords: Any) -> TensorHandle:
        inputs = op.line_up(inputs, keywords)
        state = [self._state_in(find_target(inputs)) if self._state is None else self._state]
        cell = state[0]._cell
        target = find_target([*inputs, *state], self._device and state[0].device)
        target = yield_to_updated(target, state)
        operands, attrs = to_operands(op, inputs, target), op.bind(keywords)

        def draw() -> TensorHandle:
            before = dispatch.cell_in(target, cell).value
            after, sample = dispatch.dispatch(target, op, attrs, [before, *operands])
            updates.replace([cell], [after], target)
            return TensorHandle(Cell(sample))

        return sharing.atomically([cell], target, draw)

    def _sample(self, name: str, parameters: list[Any], size: Any, **options: Any) -> TensorHandle:
        size = None if size is None else attributes.as_ints(size)
        if 0 not in (size or ()) and not any(map(is_remote, parameters)):
            with translating(name), np.errstate(all="ignore"):  # NumPy's checks, on the user's line
                getattr(self._checker, name)(*parameters, **options)
        op = ops.random.random_sample
        return self._draw(op, *parameters, distribution=name, size=size, **options)

    def _fill(self, name: str, parameters: list[Any], size: Any, out: Any, **options: Any) -> Any:
        if out is None:
            return self._sample(name, parameters, size, **options)
        if out.dtype != options["dtype"]:
            raise InvalidTypeError(f"{name}: `out` has dtype {out.dtype}, not {options['dtype']}")
        size = out.shape if size is None else size
        return into(out, self._sample(name, parameters, size, **options))

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Floats from 0 up to but without 1."""
        return self._fill("random", [], size, out, dtype=dtype)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Normal numbers of mean 0 and variance 1."""
        return self._fill("standard_normal", [], size, out, dtype=dtype)

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Any = None
    ) -> Any:
        """Exponential numbers of mean 1."""
        return self._fill("standard_exponential", [], size, out, dtype=dtype, method=method)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> Any:
        """Gamma numbers of scale 1."""
        return self._fill("standard_gamma", [shape], size, out, dtype=dtype)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> TensorHandle:
        """Integers from `low` up to `high`; with one bound, from 0 up to it."""
        bounds = [0, low] if high is None else [low, high]
        return self._sample("integers", bounds, size, dtype=dtype, endpoint=endpoint)

    def multivariate_normal(
        self, mean: Any, cov: Any, size: Any = None, *, method: str = "svd"
    ) -> TensorHandle:
        """Normal vectors of this mean and covariance."""
        return self._sample("multivariate_normal", [mean, cov], size, method=method)

    beta = _distribution("beta", a=None, b=None)
    binomial = _distribution("binomial", n=None, p=None)
    chisquare = _distribution("chisquare", df=None)
    dirichlet = _distribution("dirichlet", alpha=None)
    exponential = _distribution("exponential", scale=1.0)
    f = _distribution("f", dfnum=None, dfden=None)
    gamma = _distribution("gamma", shape=None, scale=1.0)
    geometric = _distribution("geometric", p=None)
    gumbel = _distribution("gumbel", loc=0.0, scale=1.0)
    hypergeometric = _distribution("hypergeometric", ngood=None, nbad=None, nsample=None)
    laplace = _distribution("laplace", loc=0.0, scale=1.0)
    logistic = _distribution("logistic", loc=0.0, scale=1.0)
    lognormal = _distribution("lognormal", mean=0.0, sigma=1.0)
    logseries = _distribution("logseries", p=None)
    multinomial = _distribution("multinomial", n=None, pvals=None)
    negative_binomial = _distribution("negative_binomial", n=None, p=None)
    noncentral_chisquare = _distribution("noncentral_chisquare", df=None, nonc=None)
    noncentral_f = _distribution("noncentral_f", dfnum=None, dfden=None, nonc=None)
    normal = _distribution("normal", loc=0.0, scale=1.0)
    pareto = _distribution("pareto", a=None)
    poisson = _distribution("poisson", lam=1.0)
    power = _distribution("power", a=None)
    rayleigh = _distribution("rayleigh", scale=1.0)
    standard_cauchy = _distribution("standard_cauchy")
    standard_t = _distribution("standard_t", df=None)
    triangular = _distribution("triangular", left=None, mode=None, right=None)
    uniform = _distribution("uniform", low=0.0, high=1.0)
    vonmises = _distribution("vonmises", mu=None, kappa=None)
    wald = _distribution("wald", mean=None, scale=None)
    weibull = _distribution("weibull", a=None)
    zipf = _distribution("zipf", a=None)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> TensorHandle:
        """A sample of a's slices along an axis or, if a is an integer, of `range(a)`."""
        members = (
            as_handle(a, self._state, p) if isinstance(a, list | tuple) or np.ndim(a) else None
        )
        if members is None:
            population = attributes.as_int(a)
        else:
            population = members.shape[shapes.axis_index(axis, members.ndim)]
        if p is not None and not is_remote(p):
            with translating("choice"):
                self._checker.choice(population, p=p)
        options = {"population": population, "size": size, "replace": replace, "shuffle": shuffle}
        positions = self._draw(ops.random.random_choice, p=p, **options)
        return positions if members is None else members.take(positions, axis)

    def permuted(self, x: Input, *, axis: int | None = None, out: Any = None) -> Any:
        """Shuffles each lane along the axis by itself; with no axis, all the elements."""
        return into(out, self._draw(ops.random.random_permuted, x, axis=axis))

    def permutation(self, x: Any, axis: int = 0) -> TensorHandle:
        """x's slices along an axis in a random order or, if x is an integer, `range(x)`."""
        if not isinstance(x, list | tuple) and np.ndim(x) == 0:
            device = self._device if self._state is None else self._state.device
            return self.permuted(arange(attributes.as_int(x), device=device))  # type: ignore[no-any-return]
        members = as_handle(x, self._state)
        length = members.shape[shapes.axis_index(axis, members.ndim)]
        return members.take(self.permuted(arange(length, device=members.device)), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Puts x's slices along an axis in a random order, in place."""
        if isinstance(x, TensorHandle | np.ndarray):
            into(x, self.permutation(x, axis))
        else:
            x[:] = [x[i] for i in self.permutation(len(x))]

    def spawn(self, n_children: int) -> list[Generator]:
        """Generators that are independent of this one and of each other."""
        children = self._bits.spawn(n_children)
        if (spawned := self._spawned) is not None:
            target = find_target([spawned])

            def count_on() -> TensorHandle:
                before = read(spawned, target)
                spawned.assign_add(len(children))
                return TensorHandle(Cell(before))

            seed = self._seed()
            seed["n_children_spawned"] = int(sharing.atomically([spawned._cell], target, count_on))
            children = np.random.PCG64(np.random.SeedSequence(**seed)).spawn(n_children)
        return [
            Generator(bits, is_seeded=self._trace is not None, device=self._device)
            for bits in children
        ]


def default_rng(seed: Any = None, *, device: str | None = None) -> Generator:
    """A generator. The seed is what NumPy takes: an integer, several, a SeedSequence or None.

    With a `device` it draws there, and on a parallel one each component has a stream of its own.
    Without one, a draw is placed as any op is.
    """
    if isinstance(seed, Generator):
        return seed
    with translating("default_rng"):
        bits = np.random.PCG64(seed.tolist() if isinstance(seed, TensorHandle) else seed)
    if device is not None:
        target = find_target((), device)  # a trace has to learn of the choice too
        device = device if dispatch.active_trace.get() else device_of(target)
    return Generator(bits, is_seeded=seed is not None, device=device)


def __dir__() -> list[str]:
    return __all__
