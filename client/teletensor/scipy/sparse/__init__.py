"""`scipy.sparse`: CSR, CSC, COO and DIA arrays that live on the server.

>>> counts = sparse.load_npz("data/counts.npz")  # as `tt.load`
>>> totals = counts.log1p().sum(axis=1)          # nothing is downloaded

`_held` is what such an array is, and `_classes` has its methods. `_probing` works out what a call
will give and `_calling` sends it. `_lending` is for libraries that need SciPy's own objects,
and `_mixing` has those take handles.
"""

import os
from typing import Any

import scipy.sparse

from teletensor import _modes
from teletensor._files import arrays as _files
from teletensor.scipy import _serving
from teletensor.scipy.sparse import _building, _classes, _gradients, _held, _mixing  # noqa: F401
from teletensor.scipy.sparse import linalg as linalg
from teletensor_protocol.errors import InvalidValueError as _InvalidValueError

_module = _serving.Module(globals())
for _name, _member in (_classes.CLASSES | _building.FUNCTIONS).items():
    _module.add(_name, _member)


def _is_on_the_server(file: Any) -> bool:
    """A script's paths, as for `np.load`, and any open file are beside the client."""
    return isinstance(file, str | os.PathLike) and not _modes.is_script


def load_npz(file: Any) -> Any:
    """Has the server read a sparse array that `save_npz` wrote, and waits."""
    if not _is_on_the_server(file):
        return scipy.sparse.load_npz(file)
    if not _held.is_held(x := _files.load(file, format="npz")):
        raise _InvalidValueError(f"the file {file} does not contain a sparse array or matrix")
    return x


def save_npz(file: Any, matrix: Any, compressed: bool = True) -> None:
    """Has the server write a sparse array as SciPy does, and waits. A local one is uploaded."""
    if not _is_on_the_server(file):
        scipy.sparse.save_npz(file, matrix, compressed)
        return
    path = os.fspath(file).removesuffix(".npz") + ".npz"
    _files.save(path, matrix, compress=compressed)


_mixing.install()
_module.served += ["load_npz", "save_npz"]
