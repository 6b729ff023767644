"""The flags of fusion, and what they came to."""

import argparse

from teletensor_protocol import LARGE_SIZE
from teletensor_server.backends.on_numpy.compiler.cache import Compiler
from teletensor_server.runtime import machine, units
from teletensor_server.runtime.thread_pool import ThreadPool

_BLOCK_SIZE = 1 << 16
_MAX_BLOCK_SIZE = 1 << 20
_MIN_BLOCKS = LARGE_SIZE // _BLOCK_SIZE
_MEDIUM_SIZES_PER_BLOCK = 8
# Each call to a kernel on a block takes the GIL, so more threads would only queue for it.
_MAX_BLOCK_THREADS = 8
_MAX_THREADS = 256


class Options:
    """How a server's NumPy devices fuse, and spread large ops. They share the threads."""

    def __init__(
        self,
        is_on: bool = True,
        threads: int = 1,
        block_size: int = _BLOCK_SIZE,
        compiler: Compiler | None = None,
    ) -> None:
        self.is_on = is_on
        self.threads = threads
        self.block_threads = min(threads, _MAX_BLOCK_THREADS)
        self.block_size = block_size  # in elements
        self.min_size = block_size * _MIN_BLOCKS
        self.min_threaded_size = 2 * self.min_size
        # Blocks gain nothing on arrays between these two sizes, but machine code does.
        self.medium_size = max(block_size // _MEDIUM_SIZES_PER_BLOCK, 2)
        self.pool = ThreadPool(threads)
        self.compiler = compiler

    @property
    def compiles(self) -> bool:
        return self.is_on and self.compiler is not None and self.compiler.is_available


NO_FUSION = Options(is_on=False)


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--no-fusion", action="store_true", help="run each of NumPy's ops whole, and skip none"
    )
    parser.add_argument(
        "--fusion-threads",
        type=units.count,
        metavar="N",
        help=f"how many threads a fused run or a large op may use, at most {_MAX_THREADS} "
        "(default: the cores)",
    )
    parser.add_argument(
        "--fusion-block-size",
        type=units.count,
        default=_BLOCK_SIZE,
        metavar="N",
        help=f"how many elements a fused run takes at a time, at most {_MAX_BLOCK_SIZE}; arrays of "
        f"{_MIN_BLOCKS} blocks and more are fused (default: %(default)s)",
    )
    parser.add_argument(
        "--fusion-compile",
        choices=["auto", "always", "never"],
        default="auto",
        help="when a fused run becomes machine code: in the background once it has done enough "
        "work, at once while its ops wait, or never (default: %(default)s)",
    )


def from_flags(args: argparse.Namespace) -> Options:
    threads = args.fusion_threads or min(machine.cores(), _MAX_THREADS)
    if threads > _MAX_THREADS:
        raise ValueError(f"--fusion-threads is at most {_MAX_THREADS}")
    if args.fusion_block_size > _MAX_BLOCK_SIZE:
        raise ValueError(f"--fusion-block-size is at most {_MAX_BLOCK_SIZE}")
    mode = args.fusion_compile
    compiler = None if mode == "never" else Compiler(is_eager=mode == "always")
    return Options(not args.no_fusion, threads, args.fusion_block_size, compiler)
