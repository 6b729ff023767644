"""Contents that keep being uploaded, each with the server's copy.

They go by no identity, since `2 * local` in a loop is a new array at every turn.
"""

from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import order_of

MIN_BYTES = 1 << 12
_MAX_BYTES = 1 << 26
_MAX_ENTRIES = 32
_SAMPLES = 61
_SHARE_OF_SPARE_MEMORY = 16
_MAX_IDLE_TICKS = 30


class Entry:
    """A sample of an array finds it, but only all of the bytes make a match."""

    __slots__ = ("idle_ticks", "kept", "misses", "was_downloaded")

    def __init__(self) -> None:
        self.kept: tuple[bytes, Any] | None = None  # the bytes, and what holds them on the server
        self.misses = self.idle_ticks = 0
        self.was_downloaded = False

    def find(self, array: Array) -> Any:
        """What holds these elements on the server, or None."""
        kept, self.idle_ticks = self.kept, 0
        if kept is not None and kept[0].startswith(np.ascontiguousarray(array)):  # type: ignore[arg-type]
            self.misses = 0
            return kept[1]
        self.kept = None
        self.misses += 1
        return None

    @property
    def is_worth_keeping(self) -> bool:
        """One that differs every time is copied more and more seldom."""
        return not self.misses & (self.misses - 1)


class UploadCache:
    """It needs no lock: a race or Ctrl-C can only lose an entry."""

    def __init__(self) -> None:
        self._entries: dict[object, Entry] = {}
        self._returning: set[object] = set()  # the layouts of downloads that were sent back
        self._spare_bytes = self._kept_bytes = 0  # the second may be too high

    def entry_for_upload(self, array: Array, device: str) -> Entry | None:
        """None at the first sight of an array, so that a single upload is not copied."""
        layout, entry, is_known = self._look_up(array, device)
        if entry.was_downloaded:
            if len(self._returning) >= _MAX_ENTRIES:
                self._returning.clear()
            self._returning.add(layout)
        return entry if is_known else None

    def entry_for_download(self, array: Array, device: str) -> Entry | None:
        """None unless others like it have come back, as `local[i] = x; y + local[i]` makes them."""
        layout, entry, _ = self._look_up(array, device)
        entry.was_downloaded = True
        return entry if layout in self._returning and entry.kept is None else None

    def _look_up(self, array: Array, device: str) -> tuple[object, Entry, bool]:
        layout = device, array.shape, order_of(array) or tuple(range(array.ndim)), array.dtype
        key = layout, array.flat[:: array.size // _SAMPLES | 1].tobytes()
        entries = self._entries
        known = entries.pop(key, None)
        if len(entries) >= _MAX_ENTRIES:
            entries.pop(next(iter(entries.copy()), None), None)
        entries[key] = entry = known or Entry()
        return layout, entry, known is not None

    def make_room(self, nbytes: int) -> bool:
        """Lets go of the least recent copies. False if that many bytes can never fit."""
        room = min(_MAX_BYTES, self._spare_bytes // _SHARE_OF_SPARE_MEMORY)
        if nbytes > max(room, 0):
            return False
        total = nbytes
        for entry in reversed(self._entries.copy().values()):
            if kept := entry.kept:
                if total + len(kept[0]) > room:
                    entry.kept = None
                else:
                    total += len(kept[0])
        self._kept_bytes = total
        return True

    def note_spare(self, nbytes: int) -> None:
        """How much of the server's memory is free."""
        self._spare_bytes = nbytes
        if self._kept_bytes and self._kept_bytes > nbytes // _SHARE_OF_SPARE_MEMORY:
            self.make_room(0)

    def note_allocation(self, nbytes: int) -> None:
        """Comes before the op or upload, so that the frees of what gives way do too."""
        self.note_spare(self._spare_bytes - nbytes)

    def tick(self) -> None:
        for entry in self._entries.copy().values():
            entry.idle_ticks += 1
            if entry.idle_ticks > _MAX_IDLE_TICKS:
                entry.kept = None

    def clear(self) -> None:
        self._entries.clear()
