"""Spells a user's path for the server."""

import os
from typing import TypeAlias

from teletensor._attachment import Attachment
from teletensor_protocol.errors import InvalidPathError, InvalidTypeError, quote

PathLike: TypeAlias = str | os.PathLike[str]


def is_embedded(attachment: Attachment) -> bool:
    return attachment.link.description == "the embedded server"


def as_text(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"a path is a str or an os.PathLike, not {type(path).__name__}")
    text = os.fsdecode(path)
    return text if isinstance(path, str) else text.replace(os.sep, "/")


def server_path(attachment: Attachment, path: PathLike) -> str:
    """For the embedded server it is absolute, since only this process knows its working folder."""
    text = as_text(path)
    if is_embedded(attachment) and text and "://" not in text:
        text = os.path.expanduser(text)
        text = text if os.path.isabs(text) else os.path.join(os.getcwd(), text)
    return checked(text)


def checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidPathError(f"{quote(text)}: a path has to be valid Unicode") from None
    return text
