"""The state directory: its lock, its folders, and the one thread that writes to them."""

import asyncio
import fcntl
import logging
import secrets
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from teletensor_protocol import errors
from teletensor_protocol.errors import NotFoundError, StorageError, quote
from teletensor_server.access.users import Users
from teletensor_server.checkpoints import disk, restoring, saving
from teletensor_server.checkpoints import folder as folders
from teletensor_server.checkpoints.folder import Folder
from teletensor_server.contexts.context import Context
from teletensor_server.files.syncing import sync

_log = logging.getLogger(__name__)
_PASSING = ".passing-"  # starts the name of a folder that is being made or removed


class StateDirectoryError(ValueError):
    pass


class StateDirectory:
    def __init__(self, path: Path) -> None:
        self._contexts = path / "contexts"
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = (path / "lock").open("a")  # the kernel unlocks it when this process ends
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._contexts.mkdir(0o700, exist_ok=True)
            sync(path)
            sync(path.absolute().parent)
        except BlockingIOError:
            raise StateDirectoryError(
                f"another server is using the state directory {str(path)!r}"
            ) from None
        except OSError as error:
            raise StateDirectoryError(
                f"cannot use the state directory {str(path)!r}: {error.strerror}"
            ) from None
        self._folders: dict[Context, Folder] = {}
        self.saved = self.failed = 0
        self._unreadable: dict[str, str] = {}  # why, by the folder's name
        self._writer = ThreadPoolExecutor(1, "teletensor-checkpoint")

    def restore(self, users: Users) -> list[Context]:
        for path in sorted(self._contexts.iterdir()):
            if path.name.startswith(_PASSING):
                shutil.rmtree(path, ignore_errors=True)
            elif path.is_dir():
                try:
                    context = restoring.restore(folder := Folder(path), users)
                except disk.DamageError as damage:
                    _log.error("a context was not restored: %s", damage)
                    self._unreadable[path.name] = str(damage)
                else:
                    _log.info("a context was restored", extra=context.log_fields)
                    self._folders[context] = folder
                    saving.count_space(context, folder, saving.space_needed(context, folder))
        return list(self._folders)

    def check_readable(self, owner: str, name: str) -> None:
        """A new context of the same name would write over what could not be read."""
        folder = folders.name_for(owner, name)
        if folder in self._unreadable and (self._contexts / folder).exists():
            raise StorageError(
                f"the context {quote(name)} was not restored: {self._unreadable[folder]}. To start "
                "it anew, move that folder away"
            )
        self._unreadable.pop(folder, None)

    async def save(self, context: Context) -> None:
        try:
            await self._write(lambda: self._save(context), f"checkpoint of {quote(context.name)}")
        except errors.Error:
            self.failed += not context.is_deleted
            raise
        self.saved += 1

    async def save_all(self, contexts: Iterable[Context]) -> bool:
        """Logs failures, and returns whether there were none."""
        is_whole = True
        for context in list(contexts):
            try:
                await self.save(context)
            except errors.Error as error:
                if not context.is_deleted:
                    _log.error("%s", error, extra=context.log_fields)
                    is_whole = False
        return is_whole

    async def delete(self, context: Context) -> None:
        await self._write(lambda: self._delete(context), f"deleting {quote(context.name)}")

    async def _write(self, work: Callable[[], None], subject: str) -> None:
        """It goes on if its caller leaves."""

        def report() -> errors.Error | None:
            try:
                work()
            except Exception as error:
                return errors.translate(error, subject)  # with no frames to keep arrays alive
            return None

        if failure := await asyncio.shield(asyncio.wrap_future(self._writer.submit(report))):
            raise failure

    def _save(self, context: Context) -> None:
        if context.is_deleted:
            raise NotFoundError("the context was deleted")
        folder = self._folders.get(context)
        if folder is None or not folder.path.exists():
            self._delete(context)
            folder = self._folders[context] = self._create(context)
        saving.save(context, folder)
        sync(self._contexts)

    def _passing_path(self) -> Path:
        return self._contexts / f"{_PASSING}{secrets.token_hex(8)}"

    def _create(self, context: Context) -> Folder:
        """It appears with a manifest in it, so one without has been damaged."""
        draft = self._passing_path()
        folder = Folder(self._contexts / folders.name_for(*context.key))
        try:
            draft.mkdir(0o700, parents=True)
            disk.write_manifest(draft, saving.empty_contents(context))
            sync(draft)
            draft.rename(folder.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return folder

    def _delete(self, context: Context) -> None:
        folder = self._folders.pop(context, None)
        if folder is None:
            return
        saving.count_space(context, folder, 0)
        if folder.path.exists():
            removed = folder.path.rename(self._passing_path())
            sync(self._contexts)
            shutil.rmtree(removed)
