"""What `x.status()` gives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from teletensor_protocol.errors import Error

if TYPE_CHECKING:
    import grpc


@dataclass(frozen=True)
class Status:
    """Whether a handle's value could be computed. It is true if so."""

    error: Error | None = None

    @property
    def ok(self) -> bool:
        """Whether there is no `error`."""
        return self.error is None

    @property
    def code(self) -> "grpc.StatusCode":
        """The error's `grpc.StatusCode`, or OK."""
        import grpc  # it loads with the first connection

        return grpc.StatusCode.OK if self.error is None else self.error.code

    @property
    def message(self) -> str:
        """The error's text, which is empty if there is none."""
        return "" if self.error is None else str(self.error)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "OK" if self.ok else f"{self.code.name}: {self.message}"
