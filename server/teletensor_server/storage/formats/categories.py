"""Text as integer codes, each the position of a category. A missing value's is -1."""

from collections.abc import Collection, Sequence

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import LimitError
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.stored import Categories

CODES = np.dtype(np.int32)
MAX_COUNT = 100_000
MAX_BYTES = 16 << 20


def check_size(count: int, nbytes: int) -> None:
    """They go to the client, which is why there cannot be one for each row."""
    if count > MAX_COUNT or nbytes > MAX_BYTES:
        raise LimitError(
            f"text loads as categories, and there are over {MAX_COUNT:,} of them, or over "
            f"{MAX_BYTES >> 20} MiB: choose other columns with key="
        )


def checked(names: Collection[str], *, is_sorted: bool) -> Categories:
    check_size(len(names), sum(map(len, names)))
    return Categories(tuple(sorted(names) if is_sorted else names), is_sorted)


def merged(pieces: Sequence[Categories | None]) -> Categories | None:
    known = [x for x in pieces if x is not None]
    names = dict.fromkeys(name for x in known for name in x.names)
    return checked(names, is_sorted=all(x.is_sorted for x in known)) if known else None


def new_codes(old: Categories, new: Categories) -> Array:
    """By the old ones."""
    positions = {name: code for code, name in enumerate(new.names)}
    return np.array([*map(positions.__getitem__, old.names), -1], CODES)


def recode(codes: Array, old: Categories, new: Categories, job: Job) -> None:
    if old.names != new.names:
        table = new_codes(old, new)
        with blocks.reserving(job, 3 * blocks.block_bytes(codes)):
            for _, block in blocks.split(codes, job):
                block[...] = table[block]
