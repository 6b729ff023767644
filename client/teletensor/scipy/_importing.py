"""Has `import teletensor.scipy.stats`, and so on for all that is not served, give SciPy's.

A few such modules get a mirror, which differs only for handles.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from teletensor.scipy import _fetching, _serving

_PREFIX = "teletensor.scipy."
# Their functions would not convert a handle, or not to an array that they can use.
_FETCHING = ("scipy.io", "scipy.io.wavfile", "scipy.linalg.interpolative", "scipy.sparse.csgraph")


def _is_served(name: str) -> bool:
    """A parent's `__path__` cannot tell, since that may be SciPy's."""
    folder = os.path.join(os.path.dirname(__file__), *name.removeprefix(_PREFIX).split(".")[:-1])
    return os.path.isdir(folder) and PathFinder.find_spec(name, [folder]) is not None


def _is_old_home(name: str) -> bool:
    """Such as `scipy.ndimage.filters`, which only passes on names of its parent's."""
    parent = name.rpartition(".")[0]
    is_below_ours = parent != "scipy" and _is_served(f"teletensor.{parent}")
    return is_below_ours and "__getattr__" in vars(sys.modules[name])


def _forward(mirror: ModuleType, original: ModuleType) -> None:
    parent = original.__name__.rpartition(".")[0]

    def find(name: str) -> Any:
        found = _serving.member(original, name)
        is_parents = name in getattr(sys.modules[parent], "__all__", ())
        return getattr(sys.modules[f"teletensor.{parent}"], name) if is_parents else found

    vars(mirror).update(__getattr__=find, __dir__=lambda: dir(original), __doc__=original.__doc__)


class _Importer:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or _is_served(name):
            return None
        if importlib.util.find_spec(name.removeprefix("teletensor.")) is None:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        original = importlib.import_module(name := module.__name__.removeprefix("teletensor."))
        if name in _FETCHING:
            _fetching.add_the_rest(vars(module), original)
        if name in _FETCHING or _is_old_home(name):
            _forward(module, original)
        else:
            sys.modules[module.__name__] = original


def install() -> None:
    sys.meta_path.insert(0, _Importer())


def counterpart(name: str) -> ModuleType:
    """What stands for this module of SciPy's, which has been imported."""
    return importlib.import_module(name if "._" in name else f"teletensor.{name}")
