"""NumPy kernels for the ops of neural networks.

They compute float16 in float32, and leave the cast back to the executor.
"""

from teletensor_server.kernels.neural import (  # noqa: F401 (each adds its kernels)
    convolution,
    elementwise,
    erf,
    normalizing,
    pooling,
)
