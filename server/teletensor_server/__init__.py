"""The teletensor server. Its public interface is the `teletensor` command and the RPCs."""

import os

# Idle, OpenBLAS's threads spin for 2**N cycles, on cores that a fused loop may need next. It reads
# this when NumPy is first imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

# The distribution's. Asking `importlib.metadata` would slow the start of every server.
__version__ = "0.1.0"
