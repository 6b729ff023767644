"""SciPy's functions, with its signatures, run on the server by its own kernels.

>>> from teletensor.scipy import ndimage
>>> smooth = ndimage.gaussian_filter(handle, sigma=2)  # nothing is downloaded

SciPy itself runs a call with no handle among its arguments, and any function that is not served.
"""

from typing import Any

import scipy

from teletensor.scipy import _importing, _serving

_importing.install()


def __getattr__(name: str) -> Any:
    return _serving.member(scipy, name)


def __dir__() -> list[str]:
    return dir(scipy)
