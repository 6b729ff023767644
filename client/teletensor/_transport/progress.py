"""How a long wait says how far it has got, to whatever an upper layer has set to show that."""

from collections.abc import Callable
from typing import NamedTuple


class Reading(NamedTuple):
    action: str
    done: int
    total: int | None
    unit: str = "B"


class Reporter:
    """Follows one wait, for the length of a `with` block. This one shows nothing."""

    is_shown = False

    def __init__(self, began: float | None = None) -> None:
        """`began` is a `time.monotonic()`, for a wait that is already under way."""

    def show(self, reading: Reading) -> None:
        pass

    def clear(self) -> None:
        """Frees the line for a message, until the next `show`."""

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        pass


reporter: Callable[..., Reporter] = Reporter
