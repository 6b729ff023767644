"""Tools that describe variables, which must not be kept waiting for the server.

They call `str`, `len` and `shape` on whatever they find, exactly as a program would. IPython's
inspector hooks and pydevd's plug-ins only add to that: PyCharm reads `shape` before it asks any.
"""

from teletensor._transport import sites
from teletensor._workarounds import callers

_MODULES = (
    *("IPython.core.oinspect", "IPython.core.magics.namespace", "jedi.", "spyder_kernels."),
    *("_pydev", "pydevd"),
)
_FUNCTIONS = ("_VSCODE_", "_jupyterlab_variableinspector_")  # these run as a notebook's cells


def is_asking() -> bool:
    frame = callers.outside()
    return sites.module_of(frame).startswith(_MODULES) or frame.f_code.co_name.startswith(
        _FUNCTIONS
    )
