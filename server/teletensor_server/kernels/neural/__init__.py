"""NumPy kernels for the ops of neural networks.

They compute float16 in float32, and leave the cast back to the executor.
"""

from collections.abc import Callable
from typing import Any

from teletensor_protocol.ops import Op, neural
from teletensor_server.kernels.neural import convolution, elementwise, erf, normalizing, pooling

KERNELS: dict[Op, Callable[..., Any]] = {
    neural.avg_pool: pooling.avg_pool,
    neural.avg_pool_gradient: pooling.avg_pool_gradient,
    neural.check_numerics: elementwise.check_numerics,
    neural.conv2d: convolution.conv2d,
    neural.conv2d_filter_gradient: convolution.filter_gradient,
    neural.conv2d_input_gradient: convolution.input_gradient,
    neural.divide_no_nan: elementwise.divide_no_nan,
    neural.erf: erf.erf,
    neural.erfc: erf.erfc,
    neural.gelu: elementwise.gelu,
    neural.log_softmax: normalizing.log_softmax,
    neural.max_pool: pooling.max_pool,
    neural.max_pool_gradient: pooling.max_pool_gradient,
    neural.max_pool_select: pooling.max_pool_select,
    neural.one_hot: elementwise.one_hot,
    neural.relu: elementwise.relu,
    neural.sigmoid: elementwise.sigmoid,
    neural.softmax: normalizing.softmax,
    neural.softmax_cross_entropy: normalizing.softmax_cross_entropy,
    neural.sparse_softmax_cross_entropy: normalizing.sparse_softmax_cross_entropy,
    neural.sparse_softmax_residual: normalizing.sparse_softmax_residual,
    neural.standardize: normalizing.standardize,
}
