"""AnnData's .h5ad files, in which an attribute says what each dataset or group stands for."""

from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from teletensor_protocol.errors import UnsupportedDTypeError, quote
from teletensor_server.storage.formats import categories
from teletensor_server.storage.formats.hdf5 import attributes
from teletensor_server.storage.formats.stored import Stored

_PLAIN = (None, "anndata", "array", "numeric-scalar", "dataframe", "dict", "raw")


def is_anndata(root: Any) -> bool:
    return bool(_encoding(root) == "anndata")


def _encoding(node: Any) -> Any:
    return attributes.read(node, ["encoding-type"]).get("encoding-type")


def sparse_matrix(
    node: Any, find: Callable[[str], Any], describe: Callable[[Any], Stored]
) -> Stored | None:
    """Before AnnData 0.7 the attributes had other names, and nothing marked the file."""
    found = attributes.read(node, ["encoding-type", "shape", "h5sparse_format", "h5sparse_shape"])
    kind = found.get("encoding-type", f"{found.get('h5sparse_format')}_matrix")
    shape = found.get("shape", found.get("h5sparse_shape"))
    if not isinstance(kind, str) or kind not in ("csr_matrix", "csc_matrix") or shape is None:
        return None
    from teletensor_server.storage.formats import sparse  # SciPy is slow to load

    parts = [describe(find(name)) for name in sparse.part_names(kind, 2)]
    return sparse.of_parts(kind, tuple(np.ravel(shape).tolist()), parts)


def categorical(
    node: Any, find: Callable[[str], Any], describe: Callable[[Any], Stored]
) -> Stored | None:
    """It refuses what is neither that nor plain. `find` gives one of the node's datasets."""
    if (encoding := _encoding(node)) in _PLAIN:
        return None
    if encoding == "categorical":
        names = find("categories")
        categories.check_size(names.size, names.nbytes)
        values = (names.asstr() if h5py.check_string_dtype(names.dtype) else names)[()].tolist()
        found = categories.checked(list(map(str, values)), is_sorted=False)
        return describe(find("codes"))._replace(categories=found)
    raise UnsupportedDTypeError(
        f"it is AnnData's {quote(encoding)}, not a dense array or a sparse one with its shape: "
        "pass decode=False for its parts"
    )
