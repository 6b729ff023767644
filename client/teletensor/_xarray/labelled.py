"""A Dataset or a DataArray as the server has it: its labels as bytes, and its arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._handles.handle import TensorHandle
from teletensor._labels import refuse_labelled
from teletensor_protocol import labels
from teletensor_protocol.errors import LimitError, UnsupportedError

_SENT_COORDINATE_BYTES = 1 << 20


def require_xarray() -> None:
    try:
        from teletensor._xarray import accessor  # noqa: F401 (it registers itself)
    except ImportError as error:
        raise UnsupportedError(
            f"a Dataset needs xarray here too: pip install 'teletensor[xarray]' ({error})"
        ) from None


def take_apart(x: Any) -> list[Any]:
    """Its labels, and then its arrays."""
    text, members = labels.encode(x, _is_member)
    if len(text) > labels.MAX_BYTES:
        raise LimitError(f"indexes, text and attributes have at most {labels.MAX_BYTES >> 20} MiB")
    refuse_labelled(members)
    return [np.frombuffer(text, np.uint8), *members]


def _is_member(variable: Any, is_coordinate: bool) -> bool:
    if isinstance(variable.data, TensorHandle):
        return True
    refuse_labelled(variable.data)
    is_large = variable.nbytes > _SENT_COORDINATE_BYTES
    return labels.can_be_remote(variable.dtype) and (is_large or not is_coordinate)


def rebuild(text: TensorHandle, members: Sequence[TensorHandle]) -> Any:
    require_xarray()
    try:
        return labels.decode(text.resolve().tobytes(), members.__getitem__)
    except ImportError as error:
        raise UnsupportedError(
            f"its calendar needs cftime here too: pip install 'teletensor[xarray]' ({error})"
        ) from None
