"""Spells a user's path for the server."""

import os
import re
from typing import TypeAlias

from teletensor._contexts.attachment import Attachment
from teletensor_protocol.errors import InvalidPathError, InvalidTypeError, quote

PathLike: TypeAlias = str | os.PathLike[str]


def as_text(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"a path is a str or an os.PathLike, not {type(path).__name__}")
    text = os.fsdecode(path)
    return text if isinstance(path, str) else text.replace(os.sep, "/")


def server_path(attachment: Attachment, path: PathLike) -> str:
    """For the embedded server it is absolute, since only this process knows its working folder."""
    text = as_text(path)
    attachment.link.loose_ends.send_last_calls()  # so that `tt.load` sees an unclosed file
    if attachment.link.is_embedded and text and "://" not in text:
        text = os.path.expanduser(text)
        text = text if os.path.isabs(text) else os.path.join(os.getcwd(), text)
    return _checked(text)


def server_pattern(attachment: Attachment, pattern: PathLike) -> tuple[str, str]:
    """The pattern to send, and the prefix that its matches have but the user's would not."""
    text, whole = as_text(pattern), server_path(attachment, pattern)
    if whole == text:
        return whole, ""
    head, _, tail = text.partition("/")
    is_home = os.path.expanduser(head) != head
    folder = os.path.join(os.path.expanduser(head) if is_home else os.getcwd(), "")
    escaped = re.sub(r"[*?[\\]", r"\\\g<0>", folder)
    return (escaped + tail, "") if is_home else (escaped + text, folder)


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidPathError(f"{quote(text)}: a path has to be valid Unicode") from None
    return text
