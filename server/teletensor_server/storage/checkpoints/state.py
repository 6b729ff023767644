"""The state directory: its folders, and the threads that write to them."""

import asyncio
import functools
import logging
import secrets
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from teletensor_protocol import errors
from teletensor_protocol.errors import NotFoundError, StorageError, quote
from teletensor_server.storage.checkpoints import disk, restoring, saving
from teletensor_server.storage.checkpoints import folder as folders
from teletensor_server.storage.checkpoints.contents import ContextT, SavedContext
from teletensor_server.storage.checkpoints.folder import Folder
from teletensor_server.storage.checkpoints.pace import Pace
from teletensor_server.storage.files.syncing import sync

_log = logging.getLogger(__name__)
_TEMPORARY = ".passing-"  # starts the name of a folder that is being made or removed
_SLOW_SECONDS = 1
_LAST_WAIT_SECONDS = 3


def survey(state: Path) -> list[str]:
    """Clears what a kill has left, and gives the users who have contexts. None may be running."""
    owners: list[str] = []
    problems: dict[str, disk.DamageError] = {}
    for path in sorted((state / "contexts").iterdir()):
        if path.name.startswith(_TEMPORARY):
            shutil.rmtree(path, ignore_errors=True)
        elif path.is_dir() and not any(folders.is_of(x, path.name) for x in owners):
            try:
                owner = str(disk.read_manifest(path)["owner"])
            except disk.DamageError as damage:
                problems[path.name] = damage
            else:
                owners += [owner] * (owner not in owners)
                problems[path.name] = disk.DamageError(path / disk.MANIFEST, "is another user's")
    for folder, problem in problems.items():
        if not any(folders.is_of(x, folder) for x in owners):  # else its owner's worker says so
            _log.error("a context was not restored: %s", problem)
    return owners


class StateDirectory:
    """One user's part. A context's writes come one after another, and wait for no other's."""

    def __init__(self, path: Path, owner: str, max_threads: int) -> None:
        self._owner = owner
        self._contexts = path / "contexts"
        self._folders: dict[SavedContext, Folder] = {}
        self._paces: weakref.WeakKeyDictionary[SavedContext, Pace] = weakref.WeakKeyDictionary()
        self.saved = self.failed = 0
        self._unreadable: dict[str, str] = {}  # why, by the folder's name
        # Each kernel that is running can keep one of these waiting.
        self._writers = ThreadPoolExecutor(max_threads + 2, "teletensor-checkpoint")
        self._turns: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock]
        self._turns = weakref.WeakValueDictionary()  # by key, since a namesake has the same folder
        self._writes: set[asyncio.Task[errors.Error | None]] = set()
        self._in_background: dict[SavedContext, asyncio.Task[None]] = {}
        self._out_of_time = threading.Event()

    def restore(self, new_context: Callable[[str], ContextT]) -> Iterator[ContextT]:
        """`new_context` makes an empty one, from its name."""
        for path in sorted(self._contexts.iterdir()):
            if path.is_dir() and folders.is_of(self._owner, path.name):
                try:
                    context = restoring.restore(folder := Folder(path), new_context)
                except disk.DamageError as damage:
                    _log.error("a context was not restored: %s", damage)
                    self._unreadable[path.name] = str(damage)
                else:
                    _log.info("a context was restored", extra=context.log_fields)
                    self._folders[context] = folder
                    saving.count_space(context, folder, sum(folder.sizes.values()))
                    yield context

    @property
    def is_writing(self) -> bool:
        return bool(self._writes)

    def check_readable(self, name: str) -> None:
        """A new context of the same name would write over what could not be read."""
        folder = folders.name_for(self._owner, name)
        if folder in self._unreadable and (self._contexts / folder).exists():
            raise StorageError(
                f"the context {quote(name)} was not restored: {self._unreadable[folder]}. To start "
                "it anew, move that folder away"
            )
        self._unreadable.pop(folder, None)

    def _pace(self, context: SavedContext) -> Pace:
        return self._paces.setdefault(context, Pace())

    async def save(self, context: SavedContext, *, is_whole: bool = True) -> None:
        work = functools.partial(self._save, pace=self._pace(context), is_whole=is_whole)
        try:
            await self._write(work, context, f"checkpoint of {quote(context.name)}")
        except errors.Error:
            self.failed += not context.is_deleted
            raise
        self.saved += 1

    async def save_when_computed(self, context: SavedContext) -> None:
        await saving.wait_for_values(context)
        await self.save(context)

    async def try_to_save(self, context: SavedContext) -> bool:
        """Logs a failure, and returns whether there was none."""
        try:
            await self.save(context)
        except errors.Error as error:
            if not context.is_deleted:
                _log.error("%s", error, extra=context.log_fields)
                return False
        return True

    async def save_in_background(self, contexts: Iterable[SavedContext]) -> None:
        """Those that are due. One at a time, until that has taken too long."""
        running = {context: x for context, x in self._in_background.items() if not x.done()}
        self._in_background = running
        deadline = time.monotonic() + _SLOW_SECONDS
        for context in [x for x in contexts if x not in running]:
            pace, stamp = self._pace(context), context.stamp()
            is_resting = pace.is_resting(stamp)
            if pace.is_due(stamp):
                running[context] = asyncio.create_task(self._save_quietly(context, not is_resting))
                await asyncio.wait([running[context]], timeout=deadline - time.monotonic())

    async def _save_quietly(self, context: SavedContext, is_whole: bool) -> None:
        """It is tried again and again, so only the first of a run of failures is logged."""
        try:
            await self.save(context, is_whole=is_whole)
        except errors.Error as error:
            pace = self._pace(context)
            if not (context.is_deleted or pace.failure is type(error)):
                _log.error("%s", error, extra=context.log_fields)
            pace.failure = type(error)

    async def save_last(self, contexts: Iterable[SavedContext]) -> bool:
        """Gives up on an update that does not end. Returns whether all were saved whole."""
        for folder in list(self._folders.values()):
            folder.is_in_step = False  # so that every file is looked at
        asyncio.get_running_loop().call_later(_LAST_WAIT_SECONDS, self._out_of_time.set)
        is_whole = all(await asyncio.gather(*map(self.try_to_save, contexts)))
        await asyncio.gather(*self._writes)  # a deletion must not be undone by the restart
        return is_whole

    async def delete(self, context: SavedContext) -> None:
        await self._write(self._delete, context, f"deleting {quote(context.name)}")

    async def _write(
        self, work: Callable[[SavedContext], None], context: SavedContext, subject: str
    ) -> None:
        """It goes on if its caller leaves."""

        def report() -> errors.Error | None:
            try:
                work(context)
            except Exception as error:
                return errors.translate(error, subject)  # with no frames to keep arrays alive
            return None

        async def in_turn() -> errors.Error | None:
            async with self._turns.setdefault(context.key, asyncio.Lock()):
                return await asyncio.wrap_future(self._writers.submit(report))

        self._writes.add(task := asyncio.create_task(in_turn()))
        task.add_done_callback(self._writes.discard)
        if failure := await asyncio.shield(task):
            raise failure

    def _save(self, context: SavedContext, pace: Pace, is_whole: bool) -> None:
        if context.is_deleted:
            raise NotFoundError("the context was deleted")
        folder = self._folders.get(context)
        if folder is None or not folder.path.exists():
            self._delete(context)
            folder = self._folders[context] = self._create(context)
            is_whole = True
        saving.save(context, folder, pace, self._out_of_time, is_whole)
        sync(self._contexts)

    def _temporary_path(self) -> Path:
        return self._contexts / f"{_TEMPORARY}{secrets.token_hex(8)}"

    def _create(self, context: SavedContext) -> Folder:
        """It appears with a manifest in it, so one without has been damaged."""
        draft = self._temporary_path()
        folder = Folder(self._contexts / folders.name_for(*context.key))
        try:
            draft.mkdir(0o700, parents=True)
            disk.write_manifest(draft, saving.empty_contents(context))
            sync(draft)
            draft.rename(folder.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return folder

    def _delete(self, context: SavedContext) -> None:
        folder = self._folders.pop(context, None)
        if folder is None:
            return
        saving.count_space(context, folder, 0)
        if folder.path.exists():
            removed = folder.path.rename(self._temporary_path())
            sync(self._contexts)
            shutil.rmtree(removed)
