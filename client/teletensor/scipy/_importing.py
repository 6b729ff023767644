"""Has `import teletensor.scipy.stats`, and so on for all that is not served, give SciPy's."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_PREFIX = "teletensor.scipy."


def _is_served(name: str) -> bool:
    """A parent's `__path__` cannot tell, since that may be SciPy's."""
    folder = os.path.join(os.path.dirname(__file__), *name.removeprefix(_PREFIX).split(".")[:-1])
    return os.path.isdir(folder) and PathFinder.find_spec(name, [folder]) is not None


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
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.removeprefix("teletensor."))


def install() -> None:
    sys.meta_path.insert(0, _Importer())


def counterpart(name: str) -> ModuleType:
    """What stands for this module of SciPy's, which has been imported."""
    is_ours = name == "scipy" or ("._" not in name and _is_served(f"teletensor.{name}"))
    return importlib.import_module(f"teletensor.{name}" if is_ours else name)
