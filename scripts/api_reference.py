"""Writes docs/api.md and tests/public_names.txt, from the signatures and docstrings."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import teletensor as tt
from teletensor import _embeddings
from teletensor._array import data_types, sorting
from teletensor._array.table import NOT_GIVEN
from teletensor._core.device import Device
from teletensor._devices.custom import DeviceOp
from teletensor._files.files import FileInfo, Files
from teletensor._files.inventory import ArrayInfo, Inventory
from teletensor._files.streams import Writer
from teletensor._handles.flat import Flags, Flat
from teletensor._handles.reading import Status
from teletensor._notebook.previews import Preview
from teletensor._notebook.profiles import Profile, Wait
from teletensor._session.context import Stats
from teletensor._session.jobs import Jobs
from teletensor._session.pack_ops import PackOps
from teletensor._tensorflow.imported import ImportedFunction
from teletensor._tracing.tracing import TracedFunction

ROOT = Path(__file__).parent.parent
PAGE_PATH = ROOT / "docs/api.md"
NAMES_PATH = ROOT / "tests/public_names.txt"

# A string is a name in `tt`. A class is one that users are handed, and cannot import.
AREAS: dict[str, list[str | type]] = {
    "Connecting": ["connect", "Context", Stats, "Error"],
    "Handles": ["TensorHandle", "resolve", Status, Flat, Flags],
    "Notebooks": [Preview, "profile", Profile, Wait, "load_ipython_extension"],
    "Operations": ["Operation", PackOps],
    "Models and embeddings": [
        *("load_model", "Model", "top_k", _embeddings.TopKResult),
        *("nearest_neighbors", _embeddings.NeighborsResult, "kmeans", _embeddings.KMeansResult),
    ],
    "Functions": [
        *("function", TracedFunction, "TensorSpec", "FunctionDef", "FunctionBuilder"),
        *("cond", "while_loop", "from_tensorflow", ImportedFunction),
    ],
    "Gradients": [
        *("Variable", "grad", "value_and_grad", "GradientTape", "stop_gradient"),
        *("custom_gradient", "register_gradient", "check_gradients"),
    ],
    "Jobs": ["Job", Jobs],
    "Files": [
        *("load", "open_dataset", "save", "info", "Categorical"),
        *(Inventory, ArrayInfo, Files, FileInfo, Writer),
    ],
    "Devices": [Device, "device", "ParallelDevice", "all_reduce", DeviceOp],
}
# The classes that the functions in `tt` and in its modules return.
RESULTS: dict[ModuleType, list[type]] = {
    tt: [
        *(sorting.UniqueAllResult, sorting.UniqueCountsResult, sorting.UniqueInverseResult),
        *(data_types.FloatInfo, data_types.NamespaceInfo),
    ],
    tt.linalg: [
        *(tt.linalg.EigResult, tt.linalg.QRResult),
        *(tt.linalg.SlogdetResult, tt.linalg.SVDResult),
    ],
    tt.fft: [],
    tt.random: [],
    tt.nn: [],
}
# Users call these classes. The parameters of any other's constructor are private.
CONSTRUCTED = (tt.FunctionBuilder, tt.GradientTape, tt.ParallelDevice, tt.TensorSpec, tt.Variable)
# The special methods that the page shows if they have a docstring, as a user writes them.
SPECIAL = {
    "__call__": "self(...)",
    "__getitem__": "self[key]",
    "__setitem__": "self[key] = value",
    "__delitem__": "del self[key]",
    "__contains__": "item in self",
    "__iter__": "iter(self)",
    "__len__": "len(self)",
    "__enter__": "with self:",
    "__await__": "await self",
}
INTRODUCTION = """\
# API reference

<!-- Written by `make api-reference`. -->

These names, [NumPy's other functions](coverage.md), [`teletensor.numpy`](numpy.md),
[`teletensor.scipy`](scipy.md) and [what a pack imports](packs.md) are all that is public in Python,
and they stay. `tt` is `teletensor`. A class with no `tt.` before its name is one that you are
handed, and do not import."""
ARRAYS = """\
`tt` is an Array API namespace. Its functions take handles, local arrays and numbers. NumPy's
[other functions that run on the server](coverage.md), such as `tt.median`, are in it too."""


class Entry(NamedTuple):
    name: str
    parameters: str = ""  # in their brackets
    returns: str = ""  # if that is a class on the page, other than the handle
    doc: str = ""  # an attribute or a constant has none

    @property
    def call(self) -> str:
        return f"`{SPECIAL.get(self.name, self.name + self.parameters + self.returns)}`"


class Text(str):
    """Stands in a signature without quotes."""

    __repr__ = str.__str__


def is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("teletensor")


def listed_classes() -> list[type]:
    listed = [x for things in (*AREAS.values(), *RESULTS.values()) for x in things]
    exported = [getattr(module, name) for module in RESULTS for name in module.__all__]
    return [x for x in (*listed, *exported) if isinstance(x, type)]


def parameters_of(function: Any, *, is_method: bool = False) -> str:
    """Without annotations, which differ between versions of Python and NumPy."""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is NOT_GIVEN:
            default = Text("...")
        elif isinstance(default, type) and default is not parameter.empty:
            default = Text(default.__name__)
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    return str(inspect.Signature(list(map(plain, parameters)))).replace("'", '"')


def returned_by(function: Any) -> str:
    """Stops at a class that users would be handed and the page would not describe."""
    annotation = str(inspect.signature(function).return_annotation)
    words = re.findall(r"\w+", annotation.replace("numpy.ndarray", "Array"))  # not our ndarray
    modules = [x for name, x in sys.modules.items() if name.startswith("teletensor.")]
    found = (vars(module).get(word) for module in modules for word in words)
    classes = {x.__name__ for x in found if isinstance(x, type) and is_ours(x)} & {*words}
    if missing := classes - {x.__name__ for x in listed_classes()}:
        sys.exit(f"{function.__qualname__} returns {missing.pop()}: add it to AREAS in {__file__}")
    shown = " or ".join(sorted(classes - {"TensorHandle"}))
    shape = {"list": "list[{}]", "tuple": "tuple[{}, ...]"}.get(words[0], "{}")
    return shown and f" -> {shape.format(shown)}"


def doc_of(thing: Any, name: str) -> str:
    if not thing.__doc__:
        sys.exit(f"{name} is public, so it needs a docstring or an underscore before its name")
    return inspect.cleandoc(thing.__doc__)


def describe(name: str, thing: Any, *, is_method: bool = False) -> Entry:
    if isinstance(thing, property):
        return Entry(name, "", returned_by(thing.fget), doc_of(thing, name))
    if isinstance(thing, type):
        parameters = parameters_of(thing) if thing in CONSTRUCTED else ""
        return Entry(name, parameters, "", doc_of(thing, name) if is_ours(thing) else "")
    if not inspect.isfunction(thing):
        return Entry(name)
    parameters = parameters_of(thing, is_method=is_method)
    return Entry(name, parameters, returned_by(thing), doc_of(thing, name))


def members_of(kind: type) -> list[Entry]:
    """Not those that it has from another class on the page, or from one of Python's."""
    others = listed_classes()
    inherited = [x for x in kind.__mro__[1:] if x in others or not is_ours(x)]
    found: dict[str, Any] = {}
    for base in kind.__mro__:
        if not any(issubclass(x, base) for x in inherited):
            for name, x in (
                dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
            ).items():
                found.setdefault(name, getattr(x, "__func__", x))
    return [
        describe(name, x, is_method=True)
        for name, x in found.items()
        if (not name.startswith("_") or (name in SPECIAL and x.__doc__))
        and not any(name in dir(base) for base in inherited)
    ]


def contents_of(area: Iterable[str | type], module: ModuleType = tt) -> Iterator[tuple[str, Any]]:
    """Each thing, and its name on the page."""
    prefix = module.__name__.replace("teletensor", "tt")
    for x in area:
        yield (x.__name__, x) if isinstance(x, type) else (f"{prefix}.{x}", getattr(module, x))


def rest_of(module: ModuleType) -> list[tuple[str, Any]]:
    """What the module has that no area does."""
    placed = [x for area in AREAS.values() for x in area] if module is tt else []
    names = [name for name in sorted(module.__all__) if name not in placed]
    rest = [x for x in contents_of(names, module) if not isinstance(x[1], ModuleType)]
    for name, x in rest if module is tt else ():
        if callable(x) and x.__module__.split(".")[1:2] != ["_array"]:
            sys.exit(f"{name} is no array function: add it to AREAS in {__file__}")
    return rest + list(contents_of(RESULTS[module]))


def table(heading: str, entries: Iterable[Entry]) -> str:
    rows = [(x.call, " ".join(x.doc.split())) for x in entries]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines]) if rows else ""


def series(lead: str, calls: Iterable[str]) -> str:
    text = ", ".join(calls)
    return text and f"{lead}: {text}."


def prose(doc: str) -> list[str]:
    return [f"```pycon\n{x}\n```" if x.startswith(">>>") else x for x in doc.split("\n\n")]


def section(name: str, thing: Any) -> list[str]:
    entry = describe(name, thing)
    paragraphs = [f"### `{name}`", entry.parameters and entry.call, *prose(entry.doc)]
    members = members_of(thing) if isinstance(thing, type) else []
    numpys = [x for x in members if x.doc.startswith("As `numpy.")]
    return [
        *paragraphs,
        series("Attributes", (x.call for x in members if not x.doc)),
        table("Member", (x for x in members if x.doc and x not in numpys)),
        series("As NumPy's", (x.call for x in numpys)),
    ]


def namespace(module: ModuleType) -> list[str]:
    """A line for each function."""
    classes = [(name, x) for name, x in rest_of(module) if isinstance(x, type) and is_ours(x)]
    entries = [describe(x[0].rpartition(".")[2], x[1]) for x in rest_of(module) if x not in classes]
    tuples = [x for _, x in classes if issubclass(x, tuple)]
    return [
        "## Arrays" if module is tt else f"## `{module.__name__.replace('teletensor', 'tt')}`",
        ARRAYS if module is tt else doc_of(module, module.__name__),
        table("Function", (x for x in entries if x.doc)),
        series("As NumPy's", (x.call for x in entries if not x.doc)),
        series("Named tuples", (f"`{x.__name__}({', '.join(x._fields)})`" for x in tuples)),
        *(paragraph for x in classes if x[1] not in tuples for paragraph in section(*x)),
    ]


def page() -> str:
    paragraphs = [INTRODUCTION]
    for title, area in AREAS.items():
        paragraphs.append(f"## {title}")
        for name, thing in contents_of(area):
            paragraphs += section(name, thing)
    for module in RESULTS:
        paragraphs += namespace(module)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def public_names() -> list[str]:
    """With their parameters."""
    things = [x for area in AREAS.values() for x in contents_of(area)]
    things += [x for module in RESULTS for x in rest_of(module)]
    lines = []
    for name, thing in things:
        lines.append(name + describe(name, thing).parameters)
        if isinstance(thing, type) and is_ours(thing):
            lines += [f"{name}.{x.name}{x.parameters}" for x in members_of(thing)]
    return sorted(lines)


if __name__ == "__main__":
    PAGE_PATH.write_text(page(), encoding="utf-8")
    NAMES_PATH.write_text("\n".join(public_names()) + "\n", encoding="utf-8")
