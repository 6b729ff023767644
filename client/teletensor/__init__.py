"""NumPy on a machine that is somewhere else.

>>> import teletensor as tt
>>> x = tt.asarray([1.0, 2.0, 3.0])  # with no `tt.connect(url)`, a private server starts
>>> (x * x).sum().resolve()
array(14.)
"""

import importlib as _importlib
import typing as _typing

from teletensor import _loading, _numpy, fft, linalg, nn, random
from teletensor._array import methods as _methods  # noqa: F401
from teletensor._array.constants import (
    bool,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)
from teletensor._array.creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from teletensor._array.data_types import (
    __array_namespace_info__,
    can_cast,
    finfo,
    iinfo,
    isdtype,
    result_type,
)
from teletensor._array.elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    astype,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    clip,
    conj,
    copysign,
    cos,
    cosh,
    divide,
    divmod,
    equal,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    imag,
    isclose,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    round,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
)
from teletensor._array.linear_algebra import matmul, tensordot, vecdot
from teletensor._array.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    stack,
    unstack,
)
from teletensor._array.sorting import (
    argsort,
    sort,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from teletensor._array.statistical import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumulative_prod,
    cumulative_sum,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from teletensor._array.variable import Variable
from teletensor._core.scope import device
from teletensor._handles.handle import ARRAY_API_VERSIONS as _VERSIONS
from teletensor._handles.handle import TensorHandle
from teletensor._handles.reading import resolve
from teletensor._notebook import hooks as _hooks  # noqa: F401
from teletensor._notebook.extension import load_ipython_extension
from teletensor._numpy.creation import meshgrid
from teletensor._numpy.joining import repeat, roll, tile, tril, triu
from teletensor._numpy.selection import nonzero, take, take_along_axis, where
from teletensor._numpy.signal import diff
from teletensor._numpy.sorting import isin, searchsorted
from teletensor._session.session import connect
from teletensor._transport.sites import ipython as _ipython
from teletensor_protocol.errors import Error

if _typing.TYPE_CHECKING:
    from teletensor._devices.parallel.device import ParallelDevice
    from teletensor._devices.parallel.reducing import all_reduce
    from teletensor._files.arrays import load, save
    from teletensor._gradients.checking import check_gradients
    from teletensor._gradients.custom import custom_gradient
    from teletensor._gradients.tape import GradientTape
    from teletensor._gradients.transforms import grad, stop_gradient, value_and_grad
    from teletensor._notebook.profiles import profile
    from teletensor._session.context import Context
    from teletensor._session.gradient_rules import register_gradient
    from teletensor._session.operation import Operation
    from teletensor._tensorflow.imported import from_tensorflow
    from teletensor._tracing.builder import FunctionBuilder
    from teletensor._tracing.control import cond, while_loop
    from teletensor._tracing.definition import FunctionDef, TensorSpec
    from teletensor._tracing.tracing import function

# Loaded at their first use, to keep the import quick.
_LAZY = {
    "Context": "._session.context",
    "profile": "._notebook.profiles",
    "load": "._files.arrays",
    "save": "._files.arrays",
    "FunctionBuilder": "._tracing.builder",
    "cond": "._tracing.control",
    "while_loop": "._tracing.control",
    "FunctionDef": "._tracing.definition",
    "TensorSpec": "._tracing.definition",
    "function": "._tracing.tracing",
    "check_gradients": "._gradients.checking",
    "custom_gradient": "._gradients.custom",
    "register_gradient": "._session.gradient_rules",
    "GradientTape": "._gradients.tape",
    "grad": "._gradients.transforms",
    "stop_gradient": "._gradients.transforms",
    "value_and_grad": "._gradients.transforms",
    "from_tensorflow": "._tensorflow.imported",
    "Operation": "._session.operation",
    "ParallelDevice": "._devices.parallel.device",
    "all_reduce": "._devices.parallel.reducing",
}

__all__ = [
    "Context",
    "Error",
    "FunctionBuilder",
    "FunctionDef",
    "GradientTape",
    "Operation",
    "ParallelDevice",
    "TensorHandle",
    "TensorSpec",
    "Variable",
    "__array_namespace_info__",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "all_reduce",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "ceil",
    "check_gradients",
    "clip",
    "complex64",
    "complex128",
    "concat",
    "cond",
    "conj",
    "connect",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "custom_gradient",
    "device",
    "diff",
    "divide",
    "divmod",
    "e",
    "empty",
    "empty_like",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fft",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "from_tensorflow",
    "full",
    "full_like",
    "function",
    "grad",
    "greater",
    "greater_equal",
    "hypot",
    "iinfo",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isclose",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "load",
    "load_ipython_extension",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "nn",
    "nonzero",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "prod",
    "profile",
    "random",
    "real",
    "reciprocal",
    "register_gradient",
    "remainder",
    "repeat",
    "reshape",
    "resolve",
    "result_type",
    "roll",
    "round",
    "save",
    "searchsorted",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "value_and_grad",
    "var",
    "vecdot",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]

__array_api_version__ = _VERSIONS[-1]


def __getattr__(name: str) -> _typing.Any:
    """NumPy's other functions that run on the server, such as `tt.median` and `tt.einsum`."""
    if name in _LAZY:
        module = __name__ + _LAZY[name]
        _loading.preload(module)
        found = globals()[name] = getattr(_importlib.import_module(module), name)
        return found
    return _numpy.LIB if name == "lib" else _numpy.by_name(name)


def __dir__() -> list[str]:
    special = (name for name in globals() if name.startswith("__"))
    return sorted({*__all__, *_numpy.names(), *special})


if _shell := _ipython():
    load_ipython_extension(_shell)
