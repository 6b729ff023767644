"""Gradients of SciPy's linear image filters, where the transpose is such a filter too."""

import functools
import inspect
from typing import Any

import numpy as np

from teletensor._gradients.rules.packs import pack_gradient
from teletensor._handles.apply import is_remote
from teletensor._packs import calling
from teletensor_protocol import specs

_TRANSPOSES = {
    "correlate": "convolve",
    "convolve": "correlate",
    "correlate1d": "convolve1d",
    "convolve1d": "correlate1d",
    **{x: x for x in ("gaussian_filter", "gaussian_filter1d", "gaussian_laplace", "laplace")},
    **{x: x for x in ("uniform_filter", "uniform_filter1d")},
}
_ANY_WINDOW = {"constant", "grid-constant", "wrap", "grid-wrap"}
_SYMMETRIC_WINDOW = {*_ANY_WINDOW, "reflect", "grid-mirror"}


def _has_transpose(name: str, given: dict[str, Any]) -> bool:
    if any(is_remote(given.get(x)) for x in ("order", "size", "origin")):
        return False
    modes = set(np.ravel(given["mode"]).tolist())
    if _TRANSPOSES[name] != name:
        return modes <= _ANY_WINDOW and not np.iscomplexobj(given["weights"])
    is_even = not np.any(np.mod(given.get("order", 0), 2)) and not np.any(given.get("origin", 0))
    return bool(
        is_even and np.all(np.mod(given.get("size", 1), 2) == 1) and modes <= _SYMMETRIC_WINDOW
    )


def _rule(name: str, g: Any, y: Any, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
    import scipy.ndimage  # it is slow to load

    bound = inspect.signature(getattr(scipy.ndimage, name)).bind(*args, **kwargs)
    given = {key: x.default for key, x in bound.signature.parameters.items()} | bound.arguments
    x, is_in_place = (
        given["input"],
        isinstance(given["output"], dict) and given["output"].get("is_input"),
    )
    are_real = all(is_remote(z) and z.dtype.kind == "f" for z in (x, y))
    if is_in_place or not (are_real and _has_transpose(name, given)):
        return []
    changed = {**bound.arguments, "input": g, "output": None, "cval": 0.0}
    changed.update(changed.pop("kwargs", {}))
    result = specs.dense(*g._spec[:2])
    return [(x, lambda: calling.call(f"scipy.ndimage.{_TRANSPOSES[name]}", (), changed, result))]


for _name in _TRANSPOSES:
    pack_gradient(f"scipy.ndimage.{_name}")(functools.partial(_rule, _name))
