"""NumPy on a machine that is somewhere else.

>>> import teletensor as tt
>>> x = tt.asarray([1.0, 2.0, 3.0])  # with no `tt.connect(url)`, a private server starts
>>> (x * x).sum().resolve()
array(14.)
"""

import lazy_loader as _lazy_loader

# These give the handle its methods and displays, fill NumPy's table, and set the default context.
from teletensor import _loading, fft, linalg  # noqa: F401
from teletensor._array import namespace as _namespace
from teletensor._handles.handle import ARRAY_API_VERSIONS as _VERSIONS
from teletensor._notebook import hooks as _hooks  # noqa: F401
from teletensor._notebook.extension import load_ipython_extension
from teletensor._session import session as _session_hooks  # noqa: F401
from teletensor._transport.sites import ipython as _ipython
from teletensor_protocol.errors import Error

# The public names are listed in __init__.pyi, and each loads at its first use.
_load, _, _LISTED = _lazy_loader.attach_stub(__name__, __file__)
__all__ = ["Error"]
__all__ += _LISTED

__array_api_version__ = _VERSIONS[-1]


def __getattr__(name: str) -> object:
    if name in _LISTED:
        _loading.uninterrupted(lambda: _load(name))
        found = _load(name)
    elif name == "special":  # with SCIPY_ARRAY_API, SciPy looks for its functions there
        from teletensor.scipy import special

        found = special
    else:  # NumPy's other functions that run on the server, such as `tt.median` and `tt.einsum`
        found = _namespace.LIB if name == "lib" else _namespace.by_name(name)
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    special = (name for name in globals() if name.startswith("__"))
    return sorted({*__all__, *_namespace.names(), *special})


if _shell := _ipython():
    load_ipython_extension(_shell)
