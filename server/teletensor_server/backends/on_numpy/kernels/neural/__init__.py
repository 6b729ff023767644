"""NumPy kernels for the ops of neural networks.

They compute float16 in float32, and leave the cast back to the executor.
"""

from teletensor_server.backends.on_numpy.kernels.neural import (
    convolution,  # noqa: F401 (each adds its kernels)
    elementwise,  # noqa: F401 (each adds its kernels)
    normalizing,  # noqa: F401 (each adds its kernels)
    pooling,  # noqa: F401 (each adds its kernels)
)
