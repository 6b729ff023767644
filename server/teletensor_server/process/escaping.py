"""Keeps other people's text from passing for another field of a table or a log."""

import re

from teletensor_connect.formatting import printable

_WORD = re.compile(r"\w[\w.:@+/\[\]-]*")


def word(text: str) -> str:
    """The text as it is, or quoted if it could be taken for more than one field."""
    if _WORD.fullmatch(text):
        return text
    return '"{}"'.format(printable(text.replace("\\", "\\\\").replace('"', '\\"')))
