"""Makes what was written survive a crash."""

import os


def sync(path: str | os.PathLike[str]) -> None:
    """A file's data, or a folder's entries."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
