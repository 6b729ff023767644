"""NumPy's modules under another name. Each name is looked up at its first use."""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._numpy import classes, functions, routing

_ROOT = "teletensor.numpy"
_SERIES = ("chebyshev", "hermite", "hermite_e", "laguerre", "legendre", "polynomial")
# Any other is NumPy's own: it holds no array, or only kinds that the server lacks.
_MIRRORED = frozenset(
    [
        *("numpy.fft", "numpy.lib", "numpy.lib.scimath", "numpy.lib.stride_tricks", "numpy.linalg"),
        *("numpy.polynomial", "numpy.polynomial.polyutils", "numpy.random", "numpy.testing"),
        *(f"numpy.polynomial.{name}" for name in _SERIES),
    ]
)


def install(name: str) -> None:
    _modes.is_numpy = True
    sys.meta_path.insert(0, _Importer())
    _mirror(sys.modules[name], np)


def _mirror(module: ModuleType, original: ModuleType) -> None:
    def look_up(name: str) -> Any:
        found = getattr(original, name)
        if not name.startswith("_"):
            found = _counterpart(original.__name__, name, found)
        setattr(module, name, found)
        return found

    vars(module).update(__getattr__=look_up, __dir__=lambda: dir(original))
    module.__doc__ = module.__doc__ or original.__doc__


def _counterpart(module: str, name: str, x: Any) -> Any:
    if isinstance(x, ModuleType):
        return importlib.import_module(f"teletensor.{x.__name__}") if x.__name__ in _MIRRORED else x
    if module == "numpy.random":
        from teletensor._numpy import drawing  # `numpy.random` is slow to load

        return drawing.counterpart(name, x)
    if x is np.ndarray:
        return classes.ndarray
    if isinstance(x, np.ufunc):
        return classes.ufunc_for(x)
    if (special := functions.special(module, name, x)) is not None:
        return special
    if isinstance(x, type) or not callable(x) or functions.is_numpys_own(module, name):
        return x
    return routing.routed(x, f"teletensor.{module}")


class _Importer:
    """For `import teletensor.numpy.linalg`, and every other submodule that NumPy has."""

    def find_spec(
        self, name: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith(f"{_ROOT}."):
            return None
        original = name.removeprefix("teletensor.")
        if original not in sys.modules and importlib.util.find_spec(original) is None:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        original = importlib.import_module(module.__name__.removeprefix("teletensor."))
        if original.__name__ in _MIRRORED:
            _mirror(module, original)
        else:
            sys.modules[module.__name__] = original
