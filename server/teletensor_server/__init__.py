"""The teletensor server.

Only the `teletensor` command is public, with the RPCs in `teletensor_protocol.v1`. Every module
here is internal, and can change in any release. From the outside in:

`cli`, `commands`    the command line
`process`            settings, start and stop, logs and metrics
`network`            the gRPC service
`access`             tokens, users and their limits
`contexts`           what the server holds for its clients
`executor`           runs their work, on shared threads and in counted memory
`fusion`             runs large elementwise ops block by block
`backends`           the devices: NumPy's, torch's, JAX's and a Dask cluster
`kernels`            what each op computes under NumPy
`scratch`            how much memory that takes
`files`, `formats`   the folders that clients may use, and the arrays in them
`checkpoints`        named contexts on disk
"""

import os

# Idle, OpenBLAS's threads spin for 2**N cycles, on cores that a fused loop may need next. It reads
# this when NumPy is first imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

# The distribution's. Asking `importlib.metadata` would slow the start of every server.
__version__ = "0.1.0"
