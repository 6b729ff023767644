"""What a checkpoint needs of the context that it saves or fills."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from teletensor_server.backends.backend import Backend
from teletensor_server.runtime.memory import Account, Value
from teletensor_server.runtime.shared_slots import Registration, SharedSlot, Unloaded
from teletensor_server.runtime.users import User


class SavedContext(Protocol):
    user: User
    backend: Backend
    name: str
    key: tuple[str, str]
    log_fields: dict[str, str]
    is_deleted: bool

    # For saving

    def frozen(self) -> AbstractContextManager[object]: ...

    def names(self) -> Mapping[str, SharedSlot | Unloaded]: ...

    def registrations(self) -> dict[str, Registration | Unloaded]: ...

    def slots(self) -> Iterable[SharedSlot]: ...

    def among(self, names: Iterable[str]) -> Mapping[str, SharedSlot | Unloaded | None]: ...

    def take_changes(self) -> list[str] | None: ...

    def stamp(self) -> object: ...

    def published(self) -> list[str]: ...

    # For restoring

    def new_account(self) -> Account: ...

    def slot_for(self, value: Value) -> SharedSlot: ...

    def restore_name(self, name: str, kept: SharedSlot | Unloaded) -> None: ...

    def restore_registration(self, key: str, entry: Registration | Unloaded) -> None: ...

    def publish(self, name: str) -> None: ...


ContextT = TypeVar("ContextT", bound=SavedContext)
