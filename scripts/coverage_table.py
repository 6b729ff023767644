"""Prints docs/coverage.md, from the tables that dispatch uses and the installed NumPy."""

from collections.abc import Iterable
from types import ModuleType

import numpy as np

import teletensor as tt
from teletensor._array.table import FUNCTIONS
from teletensor._array.ufuncs import UFUNCS

DISPATCHER = type(np.sum)
PAGE = """\
# NumPy coverage

<!-- Written by `make coverage-table`. -->

Given a handle, {count} functions and ufuncs of NumPy {version} run on the server, with NumPy's
signatures; aliases count once. The ufuncs take `out=`, `where=` and `dtype=`, and have `reduce`,
`accumulate`, `reduceat`, `outer` and `at`. Those in NumPy's main namespace are in `tt` too, where
they take local arrays as well. [Anything else](differences.md#functions-that-run-locally) runs
locally or is refused.

| Where | On the server | Not on the server |
|---|---|---|
{rows}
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


def page() -> str:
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
    version = ".".join(np.__version__.split(".")[:2])
    return PAGE.format(count=len(FUNCTIONS) + len(UFUNCS), version=version, rows="\n".join(rows))


if __name__ == "__main__":
    print(page(), end="")
