"""Files that are written once, synced, and checked when they are read."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from teletensor_server.runtime.shared_slots import SEPARATOR
from teletensor_server.runtime.users import DEFAULT_USER
from teletensor_server.storage.files.syncing import sync

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
DRAFT_MANIFEST = f"{MANIFEST}.partial"
NOT_A_MANIFEST = "is damaged: it is not a whole manifest"
DATA_FILE = re.compile(r"[\w-]*-[0-9a-f]{16}\.(json|npy|pb)", re.ASCII)
_BLOCK_BYTES = 1 << 20
_PLAIN_VERSION = 2  # will do without an index, nests and jobs, and more releases can read it
_FROM_VERSION_1 = {"owner": DEFAULT_USER, "published": []}


class DamageError(Exception):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{f'{path.parent.name}/{path.name}'!r} in the state directory {problem}")
        self.path = path


class StoredFile(NamedTuple):
    path: Path
    sha256: str
    stamp: tuple[int, int]

    @property
    def record(self) -> dict[str, Any]:
        return {"file": self.path.name, "sha256": self.sha256}

    def is_untouched(self) -> bool:
        try:
            return _stamp(self.path) == self.stamp
        except OSError:
            return False


def _stamp(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns


def slug(name: str) -> str:
    """Enough of a user's name for an operator to recognise."""
    return re.sub(r"\W", "_", name[:40], flags=re.ASCII)


class Hashing:
    """A file that is written a block at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.digest.update(data)
        self._file.write(data)


def new_path(folder: Path, name: str, suffix: str) -> Path:
    return folder / f"{slug(name)}-{secrets.token_hex(8)}.{suffix}"


def write(path: Path, fill: Callable[[Hashing], object], *, is_synced: bool = True) -> StoredFile:
    with path.open("wb") as file:
        fill(hashing := Hashing(file))
        file.flush()
        if is_synced:
            os.fsync(file.fileno())
    return StoredFile(path, hashing.digest.hexdigest(), _stamp(path))


def check(folder: Path, record: dict[str, Any]) -> StoredFile:
    path, digest = folder / record["file"], hashlib.sha256()
    if not DATA_FILE.fullmatch(record["file"]):
        raise DamageError(folder / MANIFEST, "names a file that is no part of a checkpoint")
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
    except OSError as error:
        raise DamageError(path, f"cannot be read: {error.strerror}") from None
    if digest.hexdigest() != record["sha256"]:
        raise DamageError(path, "is damaged: its checksum is wrong")
    return StoredFile(path, record["sha256"], _stamp(path))


def _checksum(contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents, separators=(",", ":")).encode()).hexdigest()


def write_manifest(folder: Path, contents: dict[str, Any]) -> StoredFile:
    """Renaming it into place is the one step that makes a checkpoint. The caller syncs that."""
    has_parts = any(SEPARATOR in key for key in (*contents["names"], *contents["functions"]))
    version = FORMAT_VERSION if has_parts or "index" in contents else _PLAIN_VERSION
    document = {"version": version, "sha256": _checksum(contents), "contents": contents}
    draft = folder / DRAFT_MANIFEST
    try:
        stored = write(draft, lambda file: file.write(json.dumps(document, indent=1).encode()))
        sync(folder)  # the files that it names come first
        return stored._replace(path=draft.replace(folder / MANIFEST))
    finally:
        draft.unlink(missing_ok=True)


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        document = json.loads(path.read_bytes())
        if document["version"] > FORMAT_VERSION:
            raise DamageError(
                path,
                f"is too new: it has format version {document['version']}, and this teletensor "
                f"reads up to {FORMAT_VERSION}. Upgrade it",
            )
        if document["version"] < 1 or _checksum(document["contents"]) != document["sha256"]:
            raise DamageError(path, "is damaged: its checksum is wrong")
        return {**_FROM_VERSION_1, **document["contents"]}
    except OSError as error:
        raise DamageError(path, f"cannot be read: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise DamageError(path, NOT_A_MANIFEST) from None
