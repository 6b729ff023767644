"""Prints docs/coverage.md, from the tables that dispatch uses and the installed libraries."""

import importlib
import pkgutil
from collections.abc import Iterable
from types import ModuleType

import numpy as np
import scipy

import teletensor as tt
import teletensor.scipy
from teletensor._array.table import FUNCTIONS
from teletensor._array.ufuncs import UFUNCS

DISPATCHER = type(np.sum)
NUMPY_PART = """\
# Coverage

<!-- Written by `make coverage-table`. -->

## NumPy

Given a handle, {count} functions and ufuncs of NumPy {version} run on the server, with NumPy's
signatures; aliases count once. The ufuncs take `out=`, `where=` and `dtype=`, and have `reduce`,
`accumulate`, `reduceat`, `outer` and `at`. Those in NumPy's main namespace are in `tt` too, where
they take local arrays as well. [Anything else](differences.md#functions-that-run-locally) runs
locally or is refused.

| Where | On the server | Not on the server |
|---|---|---|
{rows}
"""
SCIPY_PART = """
## SciPy

Of SciPy {version}, [`teletensor.scipy`](scipy.md) has {count} functions and classes that work on
the server. Any other name in it is SciPy's own, which downloads the handles that it is given. Many
of those, such as a filter's design, take only small arrays or none.

| Module | On the server | SciPy's own |
|---|---|---|
{rows}

These modules are wholly SciPy's own: {others}.
With `SCIPY_ARRAY_API=1`, [parts of them](libraries.md) keep handles on the server.
"""


def row(title: str, names: Iterable[str], covered: Iterable[str]) -> str:
    parts = set(names) & set(covered), set(names) - set(covered)
    cells = (" ".join(f"`{name}`" for name in sorted(part)) for part in parts)
    return f"| {title} | {' | '.join(cells)} |"


def module_row(title: str, module: ModuleType, kind: type = DISPATCHER) -> str:
    """Of the functions that NumPy offers to hand over."""
    members = {name: x for name, x in vars(module).items() if callable(x) and name[0] != "_"}
    covered = {name for name, x in members.items() if x in FUNCTIONS or x in UFUNCS}
    names = {name for name, x in members.items() if type(x) is kind}
    if kind is not np.ufunc:
        names |= {name for name in covered if members[name] in FUNCTIONS}
    return row(title, names, covered)


def class_row(title: str, numpys: type, ours: type) -> str:
    return row(title, [name for name in dir(numpys) if name[0] != "_"], dir(ours))


def release(library: ModuleType) -> str:
    return ".".join(library.__version__.split(".")[:2])


def numpy_part() -> str:
    rows = [
        module_row("ufuncs", np, np.ufunc),
        module_row("`numpy`", np),
        module_row("`numpy.linalg`", np.linalg),
        module_row("`numpy.fft`", np.fft),
        module_row("`numpy.emath`", np.emath),
        module_row("`numpy.lib.stride_tricks`", np.lib.stride_tricks),
        class_row("`ndarray`", np.ndarray, tt.TensorHandle),
        class_row("`Generator`, as `tt.random`'s", np.random.Generator, tt.random.Generator),
    ]
    count = len(FUNCTIONS) + len(UFUNCS)
    return NUMPY_PART.format(count=count, version=release(np), rows="\n".join(rows))


def does_work(x: object) -> bool:
    return callable(x) and not (isinstance(x, type) and issubclass(x, Exception))


def scipy_part() -> str:
    found = pkgutil.walk_packages(teletensor.scipy.__path__, "teletensor.scipy.")
    titles = [x.name.removeprefix("teletensor.") for x in found if "._" not in x.name]
    rows, count = [], 0
    for title in titles:
        original, ours = (importlib.import_module(x + title) for x in ("", "teletensor."))
        names = {name for name in original.__all__ if does_work(getattr(original, name))}
        rows.append(row(f"`{title}`", names, ours._served))
        count += len(names & set(ours._served))
    others = [f"`{name}`" for name in sorted(scipy.submodules) if f"scipy.{name}" not in titles]
    return SCIPY_PART.format(
        version=release(scipy), count=count, rows="\n".join(rows), others=" ".join(others)
    )


if __name__ == "__main__":
    print(numpy_part() + scipy_part(), end="")
