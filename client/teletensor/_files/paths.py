"""Spells a user's path for the server."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from teletensor._remote.attachment import Attachment
from teletensor_protocol.errors import InvalidPathError, InvalidTypeError, quote

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]


def as_text(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"a path is a str or an os.PathLike, not {type(path).__name__}")
    text = os.fsdecode(path)
    return text if isinstance(path, str) else text.replace(os.sep, "/")


def has_whole_disk(attachment: Attachment) -> bool:
    """Whether the server is the user's own, and so has no roots."""
    return attachment.link.is_embedded or attachment.link.tunnel is not None


def server_path(attachment: Attachment, path: PathLike) -> str:
    """For a server with the whole disk it is absolute."""
    text = as_text(path)
    attachment.link.pending_writes.send_last_calls()  # so that `tt.load` sees an unclosed file
    return _checked("".join(_anchored(attachment, text)))


def server_pattern(attachment: Attachment, pattern: PathLike) -> tuple[str, str]:
    """The pattern to send, and the prefix that its matches have but the user's would not."""
    text, whole = as_text(pattern), server_path(attachment, pattern)
    if whole == text:
        return whole, ""
    folder, rest = _anchored(attachment, text)
    escaped = re.sub(r"[*?[\\]", r"\\\g<0>", folder)
    return escaped + rest, folder if rest == text else ""


def _anchored(attachment: Attachment, text: str) -> tuple[str, str]:
    """The folder that a path starts from, with its last slash, and the rest of the path."""
    if not (has_whole_disk(attachment) and text) or "://" in text or os.path.isabs(text):
        return "", text
    head, slash, tail = text.partition("/")
    if (tunnel := attachment.link.tunnel) is None:
        home = os.path.expanduser(head)
    elif re.fullmatch(r"~[\w.@-]+", head):
        return "", text  # only the other machine knows where its other users live
    else:
        home = tunnel.home if head == "~" else head
    if home != head:
        return home.rstrip("/") + slash or "/", tail
    return os.path.join(os.getcwd() if tunnel is None else tunnel.home, ""), text


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidPathError(f"{quote(text)}: a path has to be valid Unicode") from None
    return text
