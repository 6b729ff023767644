"""One context's folder, and what is known to be in it."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from teletensor_server.runtime.users import DEFAULT_USER
from teletensor_server.storage.checkpoints import disk
from teletensor_server.storage.checkpoints.disk import StoredFile


def name_for(owner: str, name: str) -> str:
    """A slug has no dot, so no two owners' folders can meet, whatever they call their contexts."""
    folder = f"{disk.slug(name)}-{_short_hash(name)}"
    return folder if owner == DEFAULT_USER else f"{disk.slug(owner)}-{_short_hash(owner)}.{folder}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _files_in(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        if isinstance(part.get("file"), str):
            yield part["file"]
        part = list(part.values())
    if isinstance(part, list):
        for member in part:
            yield from _files_in(member)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.contents: dict[str, Any] = {}  # of the manifest on disk
        self.nbytes = 0  # of the arrays and functions in it, as counted for its owner
        self.manifest: StoredFile | None = None
        self.definitions: dict[str, StoredFile] = {}  # functions' files, by their checksums
        self.spared: set[str] = set()  # damaged files, which are the operator's to remove

    def sweep(self) -> None:
        """Removes the files of earlier checkpoints, and of those that were never finished."""
        needed = {*_files_in(self.contents), *self.spared}
        self.definitions = {k: x for k, x in self.definitions.items() if x.path.name in needed}
        with contextlib.suppress(OSError):  # the next sweep tries again
            for path in self.path.iterdir():
                is_data = disk.DATA_FILE.fullmatch(path.name) and path.name not in needed
                if is_data or path.name == disk.DRAFT_MANIFEST:
                    path.unlink()
