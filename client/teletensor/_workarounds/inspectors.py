"""Tools that describe variables, which must not be kept waiting for the server.

They call `str`, `len` and `shape` on whatever they find, exactly as a program would. IPython's
inspector hooks and pydevd's plug-ins only add to that: PyCharm reads `shape` before it asks any.
"""

from teletensor._transport import sites

_MODULES = (
    *("IPython.core.oinspect", "IPython.core.magics.namespace", "jedi.", "spyder_kernels."),
    *("_pydev", "pydevd"),
)
_FUNCTIONS = ("_VSCODE_", "_jupyterlab_variableinspector_")  # these run as a notebook's cells


def is_asking() -> bool:
    frame = sites.outside()
    module, function = sites.module_of(frame), frame.f_code.co_name
    return module.startswith(_MODULES) or function.startswith(_FUNCTIONS)
