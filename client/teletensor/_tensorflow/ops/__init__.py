"""TensorFlow's ops. Importing a family adds its ops to the table."""

from teletensor._tensorflow.ops import (  # noqa: F401
    control,
    convolution,
    creation,
    elementwise,
    gathering,
    lists,
    networks,
    products,
    random,
    reductions,
    shapes,
    slicing,
    variables,
)
from teletensor._tensorflow.ops._op import OPS, BoundOp, Op

__all__ = ["OPS", "BoundOp", "Op"]
