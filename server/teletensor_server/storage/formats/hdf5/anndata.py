"""AnnData's .h5ad files, in which an attribute says what each dataset or group stands for."""

from collections.abc import Callable
from typing import Any

import h5py

from teletensor_protocol.errors import UnsupportedDTypeError, quote
from teletensor_server.storage.formats import categories
from teletensor_server.storage.formats.hdf5 import attributes
from teletensor_server.storage.formats.stored import Stored

_PLAIN = (None, "anndata", "array", "numeric-scalar", "dataframe", "dict", "raw")


def is_anndata(root: Any) -> bool:
    return bool(_encoding(root) == "anndata")


def _encoding(node: Any) -> Any:
    return attributes.read(node, ["encoding-type"]).get("encoding-type")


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
        f"it is AnnData's {quote(encoding)}, not a dense array: pass decode=False for its parts"
    )
