"""Makes functions with SciPy's signatures, which run where their arrays are."""

import functools
import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from teletensor._array import fallback
from teletensor._array.fallback import Declined
from teletensor._compound import Compound
from teletensor._handles.apply import as_whole, find_target, handles_in, upload
from teletensor._handles.handle import TensorHandle
from teletensor._packs import calling
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import Error, UnsupportedDTypeError, translating
from teletensor_protocol.packs.arguments import NotDataError
from teletensor_protocol.specs import Spec

Function: TypeAlias = Callable[..., Any]


class Call:
    """A call of one of SciPy's functions that has a handle among its arguments."""

    def __init__(self, name: str, function: Function, bound: inspect.BoundArguments) -> None:
        self.name = name  # the op's
        self.function = function  # this machine's
        self.bound = bound
        self.given = bound.arguments  # without the defaults. What is changed here is sent

    def __getitem__(self, parameter: str) -> Any:
        if parameter in self.given:
            return self.given[parameter]
        return self.bound.signature.parameters[parameter].default

    def get(self, parameter: str, default: Any = None) -> Any:
        """For a parameter that only some functions, or some versions of SciPy, have."""
        return self[parameter] if parameter in self.bound.signature.parameters else default

    def spec(self, parameter: str) -> Spec:
        """Of an argument that SciPy takes for an array. It does not wait."""
        x = self[parameter]
        if handles_in(x):
            x = self.given[parameter] = as_whole(upload(x, find_target([x])))
        if isinstance(x, TensorHandle):
            return x._spec
        x = np.asarray(x)
        return specs.dense(x.shape, dtypes.canonical(x.dtype))

    def run(self, results: Any) -> Any:
        """Issues the op. `results` are specs, nested as SciPy's results are."""
        for name in [x for x in self.given if x.startswith("overwrite")]:
            self.given[name] = False  # it only allows SciPy to spoil the input
        return calling.call(self.name, self.bound.args, self.bound.kwargs, results)


# Gives the function's result, mostly by `Call.run`. It raises `Declined` to leave it to SciPy here.
Server: TypeAlias = Callable[[Call], Any]


def is_remote(x: Any) -> bool:
    if isinstance(x, TensorHandle | Compound):
        return True
    if isinstance(x, dict):
        x = list(x.values())
    return bool(handles_in(x))


def member(original: ModuleType, name: str) -> Any:
    """SciPy's own, but for a submodule, which is what importing it from here gives."""
    found = getattr(original, name)
    is_below = isinstance(found, ModuleType) and found.__name__ == f"{original.__name__}.{name}"
    if is_below and name[0] != "_":
        return importlib.import_module(f"teletensor.{found.__name__}")
    return found


class Module:
    """One of `teletensor.scipy`'s modules. A name that it lacks is SciPy's own."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._name = namespace["__name__"].removeprefix("teletensor.")
        self.original = original = importlib.import_module(self._name)
        self.served: list[str] = []
        namespace.update(
            __getattr__=functools.partial(member, original),
            __dir__=lambda: sorted({*dir(original), *self.served}),
            __all__=list(original.__all__),
            _served=self.served,
        )

    def add(self, name: str, x: Any) -> None:
        """For what is written out, and not made by `serves`."""
        self._namespace[name] = x
        self.served.append(name)

    def serves(self, names: str) -> Callable[[Server], Server]:
        """Adds those of the functions that this machine's SciPy has."""

        def add(server: Server) -> Server:
            for name in names.split():
                if (original := vars(self.original).get(name)) is not None:
                    self.add(name, _served(f"{self._name}.{name}", original, server))
            return server

        return add


def _served(name: str, original: Function, server: Server) -> Function:
    module, _, short = name.rpartition(".")
    signature = functools.cache(lambda: inspect.signature(original))

    @functools.wraps(original, ("__name__", "__qualname__", "__doc__"), ())
    def function(*args: Any, **kwargs: Any) -> Any:
        if not any(map(is_remote, (*args, *kwargs.values()))):
            return original(*args, **kwargs)
        try:
            try:
                with translating(short):
                    bound = signature().bind(*args, **kwargs)
                return server(Call(name, original, bound))
            except (Declined, NotDataError, UnsupportedDTypeError):
                pass
            return fallback.run_locally(f"{name} with these arguments", original, args, kwargs)
        except Error as error:
            hide_own_frames(error)
            raise

    function.__module__ = f"teletensor.{module}"
    return function
