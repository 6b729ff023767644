"""Compiles the loops that have earned it, in the background, and keeps the latest ones."""

import contextlib
import importlib.util
import itertools
import logging
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from teletensor_server.backends.on_numpy.compiler.source import Function, Source

if TYPE_CHECKING:
    from teletensor_server.backends.on_numpy.compiler.jit import Jit

# In ops on one element. NumPy takes about as long over these as compiling takes.
_WORTH_COMPILING = 1 << 23
_MAX_FUNCTIONS = 256
_MAX_WAITING = 16

_log = logging.getLogger(__name__)


class Kernel:
    """A loop, and its machine code while it has any. Plans of the same source share one."""

    __slots__ = ("__weakref__", "function", "is_requested", "source", "used_at", "work")

    def __init__(self, source: Source) -> None:
        self.source = source
        self.function: Function | None = None
        self.is_requested = False
        self.work = self.used_at = 0


class Compiler:
    """All users share it. An eager one compiles every loop at once, while its op waits."""

    def __init__(self, *, is_eager: bool = False) -> None:
        self.is_eager = is_eager
        self.is_available = importlib.util.find_spec("llvmlite") is not None
        self._kernels: weakref.WeakValueDictionary[Source, Kernel] = weakref.WeakValueDictionary()
        self._compiled: set[Kernel] = set()
        self._lock = threading.Lock()
        self._clock = itertools.count()
        self._places = threading.Semaphore(_MAX_WAITING)
        self._thread = ThreadPoolExecutor(1, "teletensor-compiler")
        self._jit: Jit | None = None

    def kernel_for(self, source: Source) -> Kernel:
        with self._lock:
            return self._kernels.setdefault(source, Kernel(source))

    def function_of(self, kernel: Kernel, work: int) -> Function | None:
        """None until it is ready. The caller then does that much work some other way."""
        kernel.used_at = next(self._clock)
        if kernel.function is None and not kernel.is_requested and self.is_available:
            kernel.work += work
            is_due = self.is_eager or kernel.work >= _WORTH_COMPILING
            if is_due and self._places.acquire(blocking=self.is_eager):
                kernel.is_requested = True
                with contextlib.suppress(RuntimeError):  # the system has no thread to give
                    compiling = self._thread.submit(self._compile, kernel)
                    if self.is_eager:
                        compiling.result()
        return kernel.function

    def _compile(self, kernel: Kernel) -> None:
        from teletensor_server.backends.on_numpy.compiler import codegen, jit

        try:
            if self.is_available:
                self._jit = self._jit or jit.Jit()
                kernel.function = self._jit.compile(codegen.generate(kernel.source))
                self._keep(kernel)
        except Exception as error:
            self.is_available = self._jit is not None
            what = "a loop is" if self.is_available else "loops are"
            _log.warning("%s left to NumPy, since compiling failed: %r", what, error)
        finally:
            self._places.release()

    def _keep(self, kernel: Kernel) -> None:
        if len(self._compiled) >= _MAX_FUNCTIONS:
            stalest = min(self._compiled, key=lambda x: x.used_at)
            self._compiled.remove(stalest)
            stalest.function, stalest.work, stalest.is_requested = None, 0, False
        self._compiled.add(kernel)
