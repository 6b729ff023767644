"""Runs a script in which, as in the modules beside it, `numpy` and `scipy` mean teletensor's."""

import builtins
import importlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor._numpy import scalars
from teletensor._session import session
from teletensor._transport import sites


def main() -> None:
    del sys.argv[0]
    if not sys.argv:
        sys.exit("teletensor: give the script to run")
    path = os.path.abspath(sys.argv[0])
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        sys.exit(f"teletensor: cannot open {sys.argv[0]!r}: {error.strerror}")
    importlib.import_module("teletensor.numpy")
    _modes.is_script = True
    sys.path.insert(0, folder := os.path.dirname(os.path.realpath(path)))
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update(__file__=path, __cached__=None, __builtins__=builtins)
    _redirect_imports(vars(script), folder)
    _let_json_take_floats()
    sys.excepthook = _report
    exec(compile(source, path, "exec", dont_inherit=True), vars(script))
    session.sync_default()  # NumPy would have stopped at a failure that nothing has read


def _redirect_imports(script: dict[str, Any], folder: str) -> None:
    plain_import = builtins.__import__

    def is_users(space: Mapping[str, Any]) -> bool:
        file = space.get("__file__")
        if space is script or not isinstance(file, str):
            return space is script
        is_beside = os.path.realpath(file).startswith(os.path.join(folder, ""))
        return is_beside and sites.author_of(file) is sites.Author.USER

    def redirected(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        module = plain_import(name, globals, locals, fromlist, level)
        package = "" if level else name.partition(".")[0]
        if package in scalars.NEEDED_BY and globals and is_users(globals):
            scalars.switch_on()
        if package not in ("numpy", "scipy") or not (globals and is_users(globals)):
            return module
        if package == "numpy":
            mirror = importlib.import_module(f"teletensor.{name}")
        else:
            from teletensor.scipy import _importing  # SciPy is slow to load

            mirror = _importing.counterpart(name)
        return mirror if fromlist else sys.modules[f"teletensor.{package}"]

    builtins.__import__ = redirected


def _let_json_take_floats() -> None:
    """It takes NumPy's float64, which is a float."""
    refuse = json.JSONEncoder.default

    def default(self: json.JSONEncoder, o: Any) -> Any:
        if isinstance(o, TensorHandle) and views.is_scalar(o) and o.dtype == np.float64:
            return o.item()
        return refuse(self, o)

    json.JSONEncoder.default = default  # type: ignore[method-assign]


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """From the script's own frame on, as Python would."""
    while trace and trace.tb_frame.f_globals is not vars(sys.modules["__main__"]):
        trace = trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(trace), trace)
