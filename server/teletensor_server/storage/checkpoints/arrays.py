"""One array on its way into a checkpoint, which must cost its clients no memory."""

import contextlib
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from teletensor_protocol.errors import Error, StateError, translate
from teletensor_server.backends.device import HOST, unplaced
from teletensor_server.backends.spread import Slab, SpreadDevice, Streamed, streaming
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Budget, Value, peek
from teletensor_server.runtime.shared_slots import SharedSlot
from teletensor_server.storage.checkpoints import disk
from teletensor_server.storage.checkpoints.disk import StoredFile
from teletensor_server.storage.files.syncing import sync

_BLOCK_BYTES = 2 << 20


class PendingArray:
    """A slot's value as of the snapshot, or of the end of the update that was running then.

    It shares the value until a client would change or drop it. Then it takes a copy if there is
    room, and else that client writes the file first.
    """

    def __init__(self, slot: SharedSlot, path: Path) -> None:
        self.variable = slot.variable
        self.spread: SpreadDevice | None = None
        self.is_unavailable = False  # its device could not give it, or it is too large
        self.nbytes = 0
        self._path = path
        self._unread: SharedSlot | None = slot
        self._slot = weakref.ref(slot)
        self._version = 0
        self._value: Value | None = None
        self._is_copy = False
        self._outcome: StoredFile | Error = StateError("it is being updated")
        self._lock = threading.Lock()  # for `_unread` and `_value`; held for a block at most
        self._writing = threading.Lock()

    @property
    def file(self) -> str:
        """An earlier checkpoint's, or the one that it is to have."""
        return (self._outcome.path if isinstance(self._outcome, StoredFile) else self._path).name

    def try_to_read(self, seconds: float = 0) -> bool:
        """False while an update has the slot."""
        if (slot := self._unread) is None:
            return True
        if not slot.is_writable:
            self.read()
        elif slot.access.acquire(timeout=seconds):
            try:
                self.read()
            finally:
                slot.access.release()
        else:
            with self._lock:
                # An update in place that has not ended can as well count as after the snapshot.
                if self._unread and not hasattr(slot, "value") and (file := _file_of(slot)):
                    self._unread, self._outcome, self.nbytes = None, file, file.stamp[0]
        return self._unread is None

    def read(self) -> None:
        """The caller has access to the slot."""
        with self._lock:
            if (slot := self._unread) is None:
                return
            spec = slot.value.spec
            self._version, self.nbytes = slot.version, spec.nbytes
            self.spread = spec.device if isinstance(spec.device, SpreadDevice) else None
            if file := _file_of(slot):
                self._outcome = file
            else:
                self._value = slot.value
            self._unread = None

    def release_value(self, account: Account) -> None:
        """Stops sharing the slot's value. A spread one is no part of this server's memory."""
        with self._lock:
            if self._value is None or self._is_copy or self.spread:
                return
            if account.has_room(self.nbytes):
                with contextlib.suppress(MemoryError, Error):
                    self._value, self._is_copy = _copy_on_host(self._value, account), True
                    return
        self._write()

    def free_memory(self, *, even_if_shared: bool) -> None:
        """Writes the file now, if only the checkpoint needs the value."""
        self.try_to_read()
        if not self.spread and (even_if_shared or self._is_copy or self._slot() is None):
            self._write()

    def leave_out(self, error: Error) -> bool:
        """Says whether it has, as it does one that is spread and still to be written."""
        with self._lock:
            if self.spread and self._value is not None:
                self._value, self._outcome, self.nbytes = None, error, 0
                self.is_unavailable = True
            return self.is_unavailable

    def store(self) -> StoredFile:
        """Returns once the file is synced."""
        self._write()
        if isinstance(file := self._outcome, Error):
            raise translate(file)
        if file.path == self._path:
            sync(file.path)
            if slot := self._slot():
                slot.saved = self._version, file
        return file

    def close(self) -> None:
        """No file appears after this."""
        with self._writing, self._lock:
            self._unread = self._value = None

    def _write(self) -> None:
        """A failure is the checkpoint's, whoever writes."""
        with self._writing:
            if self._value is None:
                return
            try:
                self._outcome = disk.write(self._path, self._fill, is_synced=False)
            except Exception as error:
                self._outcome = translate(error)  # with no frames to keep arrays alive
                self.is_unavailable = self.spread is not None and isinstance(error, Error)
            with self._lock:
                self._value = None

    def _fill(self, file: Any) -> None:
        if self.spread and self._stream(file, self.spread):
            return
        with self._lock:
            assert self._value
            spec = self._value.spec
            if spec.device and not spec.device.is_in_host_memory:
                # Not counted, or a user whose memory is full could not be saved.
                self._value, self._is_copy = _copy_on_host(self._value, _no_limit()), True
        is_fortran = len(spec.shape) > 1 and spec.order == tuple(reversed(range(len(spec.shape))))
        header = {"descr": spec.dtype.str, "fortran_order": is_fortran, "shape": spec.shape}
        np.lib.format.write_array_header_1_0(file, header)
        count = _BLOCK_BYTES // spec.dtype.itemsize
        for start in range(0, spec.nbytes // spec.dtype.itemsize, count):
            with self._lock:
                block = _block(self._value, is_fortran, slice(start, start + count))
            file.write(block)

    def _stream(self, file: Any, device: SpreadDevice) -> bool:
        from teletensor_server.storage.formats import npy  # the formats would slow start-up

        assert self._value
        if not device.is_finished(self._value.array):
            raise StateError("it is still being computed")
        if not streaming(self._value):
            return False
        account = _no_limit()
        streamed: Any = Streamed(self._value, device, Slab(account))
        npy.write_array(file, streamed, Job(account, cancelled=False))
        return True


def _file_of(slot: SharedSlot) -> StoredFile | None:
    """An earlier checkpoint's, if it still serves."""
    version, file = slot.saved or (None, None)
    return file if file and version == slot.version and file.is_untouched() else None


def _no_limit() -> Account:
    return Account(Budget(), Budget())


def _copy_on_host(value: Value, account: Account) -> Value:
    copy = Value(account, unplaced(value.spec), 0)
    copy.charge(value.spec.nbytes)
    copy.array = HOST.receive(peek(value), value.spec.device or HOST)
    return copy


def _block(value: Value, is_fortran: bool, part: slice) -> bytes:
    array = (value.spec.device or HOST).to_numpy(peek(value))
    array = array.T if is_fortran else array
    return (array.reshape(-1) if array.flags.c_contiguous else array.flat)[part].tobytes()
