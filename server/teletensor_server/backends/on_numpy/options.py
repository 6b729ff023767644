"""The flags of fusion, and what they came to."""

import argparse
from typing import NamedTuple

from teletensor_protocol import LARGE_SIZE
from teletensor_server.runtime import machine, units

_BLOCK_SIZE = 1 << 16
_MAX_BLOCK_SIZE = 1 << 20
_MIN_BLOCKS = LARGE_SIZE // _BLOCK_SIZE
# Each call to a kernel takes the GIL, so beyond this many the threads would only queue for it.
_USEFUL_THREADS = 8
_MAX_THREADS = 256


class Options(NamedTuple):
    is_on: bool = True
    threads: int = 1
    block_size: int = _BLOCK_SIZE  # in elements
    min_size: int = LARGE_SIZE


active = Options()


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--no-fusion", action="store_true", help="run each of NumPy's ops whole, and skip none"
    )
    parser.add_argument(
        "--fusion-threads",
        type=units.count,
        metavar="N",
        help=f"how many threads a fused run may use, at most {_MAX_THREADS} (default: the cores, "
        f"up to {_USEFUL_THREADS})",
    )
    parser.add_argument(
        "--fusion-block-size",
        type=units.count,
        default=_BLOCK_SIZE,
        metavar="N",
        help=f"how many elements a fused run takes at a time, at most {_MAX_BLOCK_SIZE}; arrays of "
        f"{_MIN_BLOCKS} blocks and more are fused (default: %(default)s)",
    )


def from_flags(args: argparse.Namespace, backend: str) -> Options:
    threads = args.fusion_threads or min(machine.cores(), _USEFUL_THREADS)
    if threads > _MAX_THREADS:
        raise ValueError(f"--fusion-threads is at most {_MAX_THREADS}")
    if args.fusion_block_size > _MAX_BLOCK_SIZE:
        raise ValueError(f"--fusion-block-size is at most {_MAX_BLOCK_SIZE}")
    min_size = args.fusion_block_size * _MIN_BLOCKS
    is_on = backend == "numpy" and not args.no_fusion
    return Options(is_on, threads, args.fusion_block_size, min_size)
