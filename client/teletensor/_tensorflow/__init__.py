"""Runs the functions that TensorFlow exports. The rest of this package loads on first use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from teletensor import _loading

if TYPE_CHECKING:
    from teletensor._tensorflow.imported import ImportedFunction


def from_tensorflow(
    data: bytes | str, /, *, entry: str | None = None, attrs: Mapping[str, Any] | None = None
) -> "ImportedFunction":
    """A callable for a TensorFlow `FunctionDef` or `FunctionDefLibrary`, binary or text.

    It runs the function named `entry`, or else the first one, and returns a list of its results.
    Pass a `tt.Variable` for each resource argument. `attrs` gives values to the attributes that
    the function's signature declares, if it has any.
    """
    _loading.preload("teletensor._tensorflow.imported")
    from teletensor._tensorflow.imported import load

    return load(data, entry, attrs or {})
