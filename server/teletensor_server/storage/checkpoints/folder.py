"""One context's folder, and what is known to be in it."""

import collections
import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from teletensor_server.runtime.users import DEFAULT_USER
from teletensor_server.storage.checkpoints import disk
from teletensor_server.storage.checkpoints.disk import StoredFile

# With more names than this, the manifest lists only those that have changed since an index.
MAX_LISTED = 1000

# By name. Among changes, None is a name that was deleted.
Records: TypeAlias = dict[str, Any]


def name_for(owner: str, name: str) -> str:
    """A slug has no dot, so no two owners' folders can meet, whatever they call their contexts."""
    return f"{_prefix_for(owner)}{disk.slug(name)}-{_short_hash(name)}"


def _prefix_for(owner: str) -> str:
    return "" if owner == DEFAULT_USER else f"{disk.slug(owner)}-{_short_hash(owner)}."


def is_of(owner: str, folder: str) -> bool:
    return "".join(folder.rpartition(".")[:2]) == _prefix_for(owner)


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


def _apply(changes: Records, names: Records) -> Records:
    for name, record in changes.items():
        if record is None:
            names.pop(name, None)
        else:
            names[name] = record
    return names


class Folder:
    """A checkpoint's work on it goes by the number of names that changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: Records = {}
        self.rest: dict[str, Any] = {"functions": {}}  # the manifest's other contents
        self.sizes: dict[str, int] = {}  # of the arrays and functions, by file
        self.nbytes = 0  # their sum, as counted for its owner
        self.definitions: dict[str, StoredFile] = {}  # functions' files, by their checksums
        self.spared: set[str] = set()  # damaged files, which are the operator's to remove
        self.is_in_step = False  # with the context, as of its last `take_changes`
        self._manifest: StoredFile | None = None
        self._index: StoredFile | None = None
        self._since_index: Records = {}
        self._uses: collections.Counter[str] = collections.Counter()  # by file
        self._unused: list[str] = []

    @property
    def has_index(self) -> bool:
        return self._index is not None and self._index.is_untouched()

    def read(self) -> None:
        rest = disk.read_manifest(self.path)
        self.names = rest.pop("names")
        if index := rest.pop("index", None):
            self._index, self._since_index = disk.check(self.path, index), self.names
            self.names = _apply(self._since_index, json.loads(self._index.path.read_bytes()))
        self.rest, self.spared = rest, set(rest["damaged"])
        self._uses.update(_files_in([*self.names.values(), *rest["functions"].values()]))

    def bytes_after(
        self, names: Iterable[str], functions: Iterable[str], needed: Mapping[str, int]
    ) -> int:
        """If those records go, and the files that are `needed` stay or come."""
        old = [*map(self.names.get, names), *map(self.rest["functions"].get, functions)]
        leaving = collections.Counter(_files_in(old))
        freed = sum(self.sizes.get(x, 0) for x, n in leaving.items() if n == self._uses[x])
        return (
            self.nbytes - freed + sum(n for x, n in needed.items() if leaving[x] == self._uses[x])
        )

    def commit(self, names: Records, rest: dict[str, Any], sizes: Mapping[str, int]) -> int:
        """Gives the growth in bytes. If it fails, the last checkpoint stands."""
        changes = {name: x for name, x in names.items() if x != self.names.get(name)}
        is_intact = self._manifest and self._manifest.is_untouched()
        if changes or rest != self.rest or not is_intact or (self._index and not self.has_index):
            self._write(changes, rest, names)
        old = [*_files_in([*map(self.names.get, changes), *self.rest["functions"].values()])]
        self._uses.update(_files_in([*changes.values(), *rest["functions"].values()]))
        self._uses.subtract(old)
        self.names, self.rest = _apply(changes, self.names), rest
        new = {x: n for x, n in sizes.items() if x not in self.sizes and self._uses[x]}
        self.sizes |= new
        growth = sum(new.values())
        for file in set(old):
            if not self._uses[file]:
                del self._uses[file]
                growth -= self.sizes.pop(file, 0)
                self._unused.append(file)
        return growth

    def _write(self, changes: Records, rest: dict[str, Any], order: Records) -> None:
        index, listed = self._index, self._since_index | changes
        if not self.has_index or len(listed) > MAX_LISTED:
            index, listed = None, _apply(changes, dict(self.names))
            if listed.keys() <= order.keys():  # one that was deleted and set again has moved
                listed = {name: listed[name] for name in order if name in listed}
        if len(listed) > MAX_LISTED:
            text, listed = json.dumps(listed).encode(), {}
            index = disk.write(disk.new_path(self.path, "names", "json"), lambda x: x.write(text))
        contents = {**rest, "names": listed, **({"index": index.record} if index else {})}
        self._manifest = disk.write_manifest(self.path, contents)
        if self._index and index is not self._index:
            self._unused.append(self._index.path.name)
        self._index, self._since_index = index, listed if index else {}

    def sweep(self) -> None:
        """Removes the files of earlier checkpoints, and of those that were never finished."""
        self.definitions = {k: x for k, x in self.definitions.items() if self._uses[x.path.name]}
        unused, self._unused = self._unused, []
        kept = {*self.spared, self._index and self._index.path.name}
        with contextlib.suppress(OSError):  # a later sweep tries again
            if not (self.is_in_step and self._index):
                unused = [path.name for path in self.path.iterdir()]
            for file in unused:
                is_ours = disk.DATA_FILE.fullmatch(file) or file == disk.DRAFT_MANIFEST
                if is_ours and not self._uses[file] and file not in kept:
                    (self.path / file).unlink(missing_ok=True)
