"""SciPy's functions, with its signatures, run on the server by its own kernels.

>>> from teletensor.scipy import ndimage
>>> smooth = ndimage.gaussian_filter(handle, sigma=2)  # nothing is downloaded

SciPy itself runs a call that has no handle among its arguments, and any function that is not served.
"""

import importlib
from typing import Any

import scipy

from teletensor.scipy import _importing

_SERVED = ("interpolate", "linalg", "ndimage", "signal", "sparse", "spatial", "special")

_importing.install()


def __getattr__(name: str) -> Any:
    if name in _SERVED:
        return importlib.import_module(f"{__name__}.{name}")
    return getattr(scipy, name)


def __dir__() -> list[str]:
    return dir(scipy)
