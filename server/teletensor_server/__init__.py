"""The teletensor server.

Only the `teletensor` command is public, with the RPCs in `teletensor_protocol.v1`. Every module
here is internal, and can change in any release. Each layer imports only those listed before it:

`runtime`    counted memory, users and their limits, jobs, threads
`ir`         what a batch and a function both decode to
`backends`   the devices: NumPy's, torch's, JAX's and a Dask cluster
`storage`    the folders that clients may use, the arrays in them, and checkpoints
`engine`     plans and runs ops, on an attachment's table of tensors
`contexts`   what the server holds for its clients
`gateway`    the gRPC service, and who may call it
`process`    settings, start and stop, logs and metrics
`commands`   the subcommands, which `cli` chooses among

A server's parts are made by `commands.serve` and passed down, so none is a global.
"""

import os

# Idle, OpenBLAS's threads spin for 2**N cycles, on cores that a fused loop may need next. It reads
# this when NumPy is first imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

# The distribution's. Asking `importlib.metadata` would slow the start of every server.
__version__ = "0.1.0"
