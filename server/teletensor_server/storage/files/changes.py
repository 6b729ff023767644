"""Making, copying, renaming and removing, with the same outcome in every kind of root."""

from collections.abc import Iterator

from teletensor_protocol.errors import IsAFolderError, quote
from teletensor_server.runtime.cancelling import Cancellable, stop_if_cancelled
from teletensor_server.storage.files.location import Location

_PIECE_BYTES = 1 << 20


def make_folder(folder: Location, *, parents: bool, exist_ok: bool) -> None:
    missing = [folder]
    while parents and missing[-1].parts and not missing[-1].parent.exists():
        missing.append(missing[-1].parent)
    for location in reversed(missing):
        try:
            with location.reporting():
                location.root.store.make_folder(location.parts)
        except FileExistsError:
            if not ((exist_ok or location is not folder) and location.is_dir()):
                raise


def remove_file(location: Location) -> None:
    location.check_removable()
    with location.changing(is_folder=False):
        location.root.store.remove_file(location.parts)


def remove_folder(location: Location) -> None:
    location.check_removable()
    with location.reporting():
        location.root.store.remove_folder(location.parts)


def remove_tree(location: Location, job: Cancellable) -> None:
    location.check_removable()
    with location.changing(is_folder=True):
        location.root.store.remove_tree(location.parts, job)


def copy(source: Location, target: Location, job: Cancellable) -> None:
    if source.stat().is_dir:
        raise IsAFolderError(f"{quote(source.shown)} is a folder, and only files can be copied")
    target.check_can_name_a_file()
    if _are_one_file(source, target):
        return
    with target.changing(is_folder=False):
        if source.root.store.copy_directly(source.parts, target.root.store, target.parts):
            return
    with target.writing(job) as file:
        file.writelines(pieces(source, job))


def pieces(source: Location, job: Cancellable) -> Iterator[bytes]:
    with source.reporting(), source.open() as file:
        while piece := file.read(_PIECE_BYTES):
            stop_if_cancelled(job)
            yield piece


def rename(source: Location, target: Location, job: Cancellable) -> None:
    source.check_removable()
    target.check_removable()
    is_dir = source.stat().is_dir
    if not is_dir:
        target.check_can_name_a_file()
    if _are_one_file(source, target):
        return
    with source.reporting():
        source.root.store.check_movable(source.parts, job)
    with source.changing(is_folder=is_dir), target.changing(is_folder=is_dir):
        if source.root.store.move_directly(source.parts, target.root.store, target.parts):
            return
    if is_dir:
        raise IsAFolderError(
            f"{quote(source.shown)} is a folder, which can only be renamed within a local disk"
        )
    copy(source, target, job)
    remove_file(source)


def _are_one_file(source: Location, target: Location) -> bool:
    with source.reporting():
        address = source.root.store.address(source.parts)
    with target.reporting():
        return address == target.root.store.address(target.parts)
