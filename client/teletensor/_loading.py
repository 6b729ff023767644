"""What `import teletensor` leaves for later: gRPC, protobuf, and all that is built on them.

The first connection loads most of it, while an embedded server is starting on another core.
"""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable

# Two threads that enter a cycle of imports at different modules can find them half made.
_lock = threading.RLock()


@functools.cache
def preload(module: str) -> None:
    """Call it before importing the module, which is what reports any failure."""
    uninterrupted(lambda: importlib.import_module(module))


def uninterrupted(imports: Callable[[], object]) -> None:
    """Ctrl-C reaches only the main thread, where it could leave gRPC half loaded for good."""

    def load() -> None:
        with _lock, contextlib.suppress(Exception):
            imports()

    if threading.current_thread() is not threading.main_thread():
        load()
        return
    with contextlib.suppress(RuntimeError):  # no thread can start while Python is exiting
        loader = threading.Thread(target=load, name="teletensor-loader")
        loader.start()
        loader.join()


def _unlock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_unlock)
