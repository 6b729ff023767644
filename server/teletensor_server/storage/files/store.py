"""What a root is made of: a folder on a local disk, or something that fsspec reaches."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple, Protocol, TypeAlias

from teletensor_server.runtime.cancelling import Cancellable

# The names that lead from a root to a file.
Parts: TypeAlias = tuple[str, ...]


class Stat(NamedTuple):
    size: int | None  # 0 for a folder; None if only reading the file would tell
    mtime: float | None  # seconds since the epoch; a bucket's folders have none
    is_dir: bool
    is_file: bool  # a FIFO or a device is neither
    version: str = ""  # a remote store's own mark, which changes with the contents


class Entry(NamedTuple):
    name: str
    is_dir: bool  # false for a link, wherever it leads
    is_link: bool


class Draft(NamedTuple):
    """A local folder that is being filled, and will then replace another."""

    path: str
    # Says that the files so far are whole, so they may leave for a remote store now.
    offload: Callable[[], None] = lambda: None


class Store(Protocol):
    """Every method keeps to the root. They raise OSErrors, which `Location` words for a client."""

    def check(self, parts: Parts) -> None:
        """Refuses a path that leads out of the root."""

    def is_missing(self) -> bool:
        """Whether the root's own folder is known not to be there. It never raises."""

    def local_path(self, parts: Parts) -> str | None: ...

    def address(self, parts: Parts) -> str:
        """The same for two paths to one file, even through two roots. Not for clients."""

    def stat(self, parts: Parts) -> Stat: ...

    def entries(self, parts: Parts) -> list[Entry]: ...

    def open(self, parts: Parts) -> BinaryIO: ...

    def read_range(self, parts: Parts, start: int, stop: int) -> bytes: ...

    def replacing(self, parts: Parts, job: Cancellable | None) -> AbstractContextManager[str]: ...

    def writing(
        self, parts: Parts, job: Cancellable | None
    ) -> AbstractContextManager[BinaryIO]: ...

    def replacing_folder(
        self, parts: Parts, job: Cancellable | None
    ) -> AbstractContextManager[Draft]: ...

    def make_folder(self, parts: Parts) -> None: ...

    def remove_file(self, parts: Parts) -> None: ...

    def remove_folder(self, parts: Parts) -> None:
        """It has to be empty."""

    def remove_tree(self, parts: Parts, job: Cancellable) -> None: ...

    def copy_directly(self, parts: Parts, store: "Store", target: Parts) -> bool:
        """Returns False if the bytes have to pass through this process."""

    def check_movable(self, parts: Parts, job: Cancellable) -> None: ...

    def move_directly(self, parts: Parts, store: "Store", target: Parts) -> bool:
        """Returns False if it takes a copy and a removal."""


def os_error(number: int, text: str = "") -> OSError:
    return OSError(number, text or os.strerror(number))
