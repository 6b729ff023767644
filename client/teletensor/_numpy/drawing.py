"""`numpy.random`, with NumPy's streams.

Numbers and small arrays are drawn here, so that a loop does not wait for them. For a large array
the state goes to the server, and it comes back when it is next needed here.
"""

import functools
import inspect
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor import random as remote
from teletensor._array import fallback
from teletensor._core import dispatch, handlers, scope
from teletensor._handles.handle import TensorHandle
from teletensor._numpy import routing
from teletensor._transport import sites
from teletensor_protocol import ops, shapes
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError, UnsupportedError

_MODULE = "teletensor.numpy.random"
_LARGE = 1 << 15  # elements
_NO_DRAWS = ("bytes", "get_bit_generator", "get_state", "seed", "set_bit_generator", "set_state")
_LEGACY_NAMES = {"randint": "integers", "random_sample": "random", "ranf": "random"}
_LEGACY_NAMES |= {"sample": "random", "rand": "random", "randn": "standard_normal"}
_ON_BOTH = {*ops.random.ELEMENTWISE, "permutation"}
_ON_NEW = {*_ON_BOTH, "choice", "dirichlet", "multinomial", "permuted"}


class _Stream:
    """One sequence of random numbers. `local` gives NumPy's own methods for it, by name."""

    def __init__(self, local: Callable[[str], Any], *, is_legacy: bool, is_shared: bool) -> None:
        self._local, self._is_legacy = local, is_legacy
        self.is_shared = is_shared  # with code that reads the local state without asking
        self._remote: remote.Generator | None = None
        self._lock = threading.RLock()

    @property
    def state(self) -> Any:
        if self._is_legacy:
            return self._local("get_state")(legacy=False)
        return self._local("bit_generator").state

    def take_back(self) -> None:
        with self._lock:
            if self._remote is not None and self._remote._state is not None:
                state = ops.random.unpack_state(self._remote._state.resolve())
                if self._is_legacy:
                    self._local("set_state")(state)
                else:
                    self._local("bit_generator").state = state
            self._remote = None

    def call_here(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._remote is not None:
            self.take_back()
        return self._local(name)(*args, **kwargs)

    def draw(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if dispatch.active_trace.get() is not None:
            raise UnsupportedError(
                "a traced function would repeat the numbers of np.random: use tt.random.default_rng"
            )
        with self._lock:
            if not args and not kwargs:
                return self.call_here(name)
            args = routing.with_numbers(args)
            if name in ("choice", "permutation", "shuffle") and _is_array(_first(args, kwargs)):
                return self._pick(name, *args, **kwargs)
            held = routing.holdings((*args, *kwargs.values()))
            if held.others or (held.ndarrays and not held.handles):
                return self.call_here(name, *args, **kwargs)
            if (result := self._draw_there(name, args, kwargs)) is not None:
                return result
            here = functools.partial(self.call_here, name)
            if held.handles:
                return routing.uploaded(fallback.run_locally(name, here, args, kwargs))
            return routing.uploaded(here(*args, **kwargs))

    def _pick(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """NumPy draws the same positions for an array as for its length."""
        x, *rest = args or [kwargs.pop("a" if name == "choice" else "x")]
        if self._is_legacy and name == "choice" and x.ndim != 1:
            raise InvalidValueError("a must be 1-dimensional")
        at = 3 if name == "choice" else 0
        axis = rest[at] if len(rest) > at else kwargs.pop("axis", 0)
        length = x.shape[shapes.axis_index(axis, x.ndim)]
        if name == "choice":
            rest[at : at + 1] = [0] * (len(rest) > at)
            positions = self.draw("choice", length, *rest, **kwargs)
        else:
            positions = self.draw("permutation", length)
        if x.ndim == 1 and isinstance(positions, int | np.integer):
            return x[int(positions)]
        with handlers.ruled_out(InvalidIndexError):
            picked = x.take(positions, axis)
        if name != "shuffle":
            return picked
        x[...] = picked
        return None

    def _draw_there(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """None leaves the draw to be made here."""
        if name in ("rand", "randn"):
            args = [tuple(args)]
        name = _LEGACY_NAMES.get(name, name)
        if name not in (_ON_BOTH if self._is_legacy else _ON_NEW) or routing.makes_local_arrays():
            return None
        if name in ("choice", "permutation", "permuted"):
            first = _first(args, kwargs)
            if not (_is_array(first) or isinstance(first, int | np.integer)):
                return None
        at = 0 if name == "permutation" else _place_of_size(name)
        size: Any = args[at] if at < len(args) else kwargs.get("size")
        count = math.prod(size) if type(size) in (tuple, list) else size
        if not any(map(_is_array, (*args, *kwargs.values()))):
            least = _LARGE if self._remote is None else 1
            if not (isinstance(count, int | np.integer) and count >= least):
                return None
        if self._remote is not None and not self._is_in_default_context():
            self.take_back()
        if self._remote is None:
            if self.state["bit_generator"] != ("MT19937" if self._is_legacy else "PCG64"):
                return None
            self._remote = remote.Generator(self, is_seeded=False)  # type: ignore[arg-type]
        try:
            return getattr(self._remote, name)(*args, **kwargs)
        except (TypeError, ValueError):
            if any(map(_is_array, (*args, *kwargs.values()))):
                raise
            return None  # NumPy's own words for the mistake
        finally:
            if self.is_shared:
                self.take_back()

    def _is_in_default_context(self) -> bool:
        state: Any = self._remote and self._remote._state
        return state is None or state._device_target().home is scope.default_target()


def _is_array(x: Any) -> bool:
    return issubclass(type(x), TensorHandle) and x.ndim > 0


def _first(args: Any, kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("a", kwargs.get("x"))


@functools.cache
def _place_of_size(name: str) -> int:
    names = list(inspect.signature(getattr(remote.Generator, name)).parameters)[1:]
    return names.index("size") if "size" in names else len(names) + 1


def _with_methods(kind: Any) -> Any:
    """An installed library that is handed a generator gets NumPy's arrays from it."""

    def override(name: str, original: Any) -> None:
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            author = sites.author_of(sys._getframe(1).f_code.co_filename)
            is_for_user = author is sites.Author.USER and name not in _NO_DRAWS
            stream = self._stream
            return (stream.draw if is_for_user else stream.call_here)(name, *args, **kwargs)

        setattr(kind, name, routing.named_like(method, original, _MODULE))

    for name, original in vars(kind.__base__).items():
        if callable(original) and not name.startswith("_") and name not in vars(kind):
            override(name, original)
    kind.__module__ = _MODULE
    return kind


@_with_methods
class Generator(np.random.Generator):
    """NumPy's Generator, whose arrays are handles."""

    def __init__(self, bit_generator: Any) -> None:
        super().__init__(bit_generator)
        local = functools.partial(getattr, np.random.Generator(bit_generator))
        self._stream = _Stream(local, is_legacy=False, is_shared=True)

    @property
    def bit_generator(self) -> Any:
        self._stream.is_shared = True
        self._stream.take_back()
        return super().bit_generator

    def spawn(self, n_children: int) -> list[Any]:
        return [_private(Generator(bits)) for bits in super().bit_generator.spawn(n_children)]

    def __reduce__(self) -> Any:
        return Generator, (self.bit_generator,)


@_with_methods
class RandomState(np.random.RandomState):
    """NumPy's RandomState, whose arrays are handles."""

    def __init__(self, seed: Any = None) -> None:
        inner = np.random.RandomState(_as_seed(seed))
        local = functools.partial(getattr, inner)
        is_shared = isinstance(seed, np.random.BitGenerator)
        self._stream = _Stream(local, is_legacy=True, is_shared=is_shared)
        super().__init__(inner._bit_generator)

    def __getattribute__(self, name: str) -> Any:
        if name == "_bit_generator":  # as `default_rng` and SciPy take it
            self._stream.is_shared = True
            self._stream.take_back()
        return super().__getattribute__(name)

    def __reduce__(self) -> Any:
        return RandomState, (self._bit_generator,), self.get_state(legacy=False)


def _as_seed(seed: Any) -> Any:
    return seed.tolist() if issubclass(type(seed), TensorHandle) else seed


def _private(generator: Any) -> Any:
    generator._stream.is_shared = False
    return generator


def default_rng(seed: Any = None) -> Any:
    if isinstance(seed, Generator | remote.Generator):
        return seed
    generator = Generator(np.random.default_rng(_as_seed(seed)).bit_generator)
    shares = isinstance(seed, np.random.BitGenerator | np.random.Generator | np.random.RandomState)
    return generator if shares else _private(generator)


# Libraries draw from NumPy's global state too, so that comes back after every draw.
_GLOBAL = _Stream(functools.partial(getattr, np.random), is_legacy=True, is_shared=True)
_REPLACED = {
    "Generator": Generator,
    "RandomState": RandomState,
    "default_rng": routing.named_like(default_rng, np.random.default_rng, _MODULE),
}


def counterpart(name: str, x: Any) -> Any:
    if name in _REPLACED:
        return _REPLACED[name]
    if isinstance(x, type) or not callable(x) or name in (*_NO_DRAWS, "test"):
        return x
    return routing.named_like(
        lambda *args, **kwargs: _GLOBAL.draw(name, *args, **kwargs), x, _MODULE
    )
