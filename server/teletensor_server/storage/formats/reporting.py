"""Turns what the formats' libraries raise into errors that name the file."""

import contextlib
import errno
from collections.abc import Iterator

from teletensor_protocol.errors import Error, InvalidValueError, StateError, quote, translate
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats.stored import Stored


def reading(location: Location) -> contextlib.AbstractContextManager[None]:
    return _about(location, "is damaged, or in another format")


def writing(location: Location) -> contextlib.AbstractContextManager[None]:
    return _about(location, "could not be written")


@contextlib.contextmanager
def _about(location: Location, otherwise: str) -> Iterator[None]:
    """`otherwise` says what an error of a library's own means."""
    with location.reporting():
        try:
            yield
        except Exception as error:
            if _is_from_the_store(error):
                raise
            if isinstance(error, Error | MemoryError):
                raise translate(error, quote(location.shown)) from None
            cause = str(error) or type(error).__name__
            raise InvalidValueError(f"{quote(location.shown)} {otherwise}: {cause}") from None


def _is_from_the_store(error: Exception) -> bool:
    """A damaged file gives an OSError too: a library's without a number, or a bad seek's."""
    is_damage = type(error) is OSError and error.errno in (None, errno.EINVAL)
    return isinstance(error, OSError) and not is_damage


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise translate(error, subject) from None


def unchanged(now: Stored | None, before: Stored) -> Stored:
    """For an array whose file has been opened again."""
    if now is None or (*now[:2], now.categories) != (*before[:2], before.categories):
        raise StateError("it has changed since it was first opened: load it again")
    return now
