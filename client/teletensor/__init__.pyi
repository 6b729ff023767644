"""The public names, for type checkers and editors. `__init__.py` reads them from here too."""

# ruff: noqa: I001
# fmt: off
import typing as _typing

import teletensor_protocol.errors as _errors

from . import fft as fft, linalg as linalg, nn as nn, random as random
from ._array.constants import (
    bool as bool, complex128 as complex128, complex64 as complex64, e as e, float16 as float16,
    float32 as float32, float64 as float64, inf as inf, int16 as int16, int32 as int32,
    int64 as int64, int8 as int8, nan as nan, newaxis as newaxis, pi as pi, uint16 as uint16,
    uint32 as uint32, uint64 as uint64, uint8 as uint8,
)
from ._array.creation import (
    arange as arange, asarray as asarray, empty as empty, empty_like as empty_like, eye as eye,
    from_dlpack as from_dlpack, full as full, full_like as full_like, linspace as linspace,
    ones as ones, ones_like as ones_like, zeros as zeros, zeros_like as zeros_like,
)
from ._array.data_types import (
    __array_namespace_info__ as __array_namespace_info__, can_cast as can_cast, finfo as finfo,
    iinfo as iinfo, isdtype as isdtype, result_type as result_type,
)
from ._array.elementwise import (
    abs as abs, acos as acos, acosh as acosh, add as add, asin as asin, asinh as asinh,
    astype as astype, atan as atan, atan2 as atan2, atanh as atanh, bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert, bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or, bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor, ceil as ceil, clip as clip, conj as conj, copysign as copysign,
    cos as cos, cosh as cosh, divide as divide, divmod as divmod, equal as equal, exp as exp,
    expm1 as expm1, floor as floor, floor_divide as floor_divide, greater as greater,
    greater_equal as greater_equal, hypot as hypot, imag as imag, isclose as isclose,
    isfinite as isfinite, isinf as isinf, isnan as isnan, less as less, less_equal as less_equal,
    log as log, log10 as log10, log1p as log1p, log2 as log2, logaddexp as logaddexp,
    logical_and as logical_and, logical_not as logical_not, logical_or as logical_or,
    logical_xor as logical_xor, maximum as maximum, minimum as minimum, multiply as multiply,
    negative as negative, nextafter as nextafter, not_equal as not_equal, positive as positive,
    pow as pow, real as real, reciprocal as reciprocal, remainder as remainder, round as round,
    sign as sign, signbit as signbit, sin as sin, sinh as sinh, sqrt as sqrt, square as square,
    subtract as subtract, tan as tan, tanh as tanh, trunc as trunc, where as where,
)
from ._array.grids import meshgrid as meshgrid
from ._array.joining import repeat as repeat, roll as roll, tile as tile, tril as tril, triu as triu
from ._array.linear_algebra import matmul as matmul, tensordot as tensordot, vecdot as vecdot
from ._array.manipulation import (
    broadcast_arrays as broadcast_arrays, broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to, concat as concat, expand_dims as expand_dims, flip as flip,
    matrix_transpose as matrix_transpose, moveaxis as moveaxis, permute_dims as permute_dims,
    reshape as reshape, squeeze as squeeze, stack as stack, unstack as unstack,
)
from ._array.selection import nonzero as nonzero, take as take, take_along_axis as take_along_axis
from ._array.signal import diff as diff
from ._array.sorting import (
    argsort as argsort, isin as isin, searchsorted as searchsorted, sort as sort,
    unique_all as unique_all, unique_counts as unique_counts, unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from ._array.statistical import (
    all as all, any as any, argmax as argmax, argmin as argmin, count_nonzero as count_nonzero,
    cumulative_prod as cumulative_prod, cumulative_sum as cumulative_sum, max as max, mean as mean,
    min as min, prod as prod, std as std, sum as sum, var as var,
)
from ._array.variable import Variable as Variable
from ._core.scope import device as device
from ._devices.parallel.device import ParallelDevice as ParallelDevice
from ._devices.parallel.reducing import all_reduce as all_reduce
from ._embeddings import kmeans as kmeans, nearest_neighbors as nearest_neighbors, top_k as top_k
from ._files.arrays import Categorical as Categorical, load as load, save as save
from ._files.datasets import open_dataset as open_dataset
from ._files.inventory import info as info
from ._gradients.checking import check_gradients as check_gradients
from ._gradients.custom import custom_gradient as custom_gradient
from ._gradients.tape import GradientTape as GradientTape
from ._gradients.transforms import (
    grad as grad, stop_gradient as stop_gradient, value_and_grad as value_and_grad,
)
from ._handles.handle import TensorHandle as TensorHandle
from ._handles.reading import resolve as resolve
from ._models.model import Model as Model, load_model as load_model
from ._notebook.extension import load_ipython_extension as load_ipython_extension
from ._notebook.profiles import profile as profile
from ._session.context import Context as Context
from ._session.jobs import Job as Job
from ._session.gradient_rules import register_gradient as register_gradient
from ._session.operation import Operation as Operation
from ._session.session import connect as connect
from ._tensorflow.imported import from_tensorflow as from_tensorflow
from ._tracing.builder import FunctionBuilder as FunctionBuilder
from ._tracing.control import cond as cond, while_loop as while_loop
from ._tracing.definition import FunctionDef as FunctionDef, TensorSpec as TensorSpec
from ._tracing.tracing import function as function

Error = _errors.Error
__array_api_version__: str

def __getattr__(name: str) -> _typing.Any: ...
