"""Keeps other people's text from acting on a terminal, or forging a line of a log."""

import re

_WORD = re.compile(r"\w[\w.:@+/\[\]-]*")


def printable(text: str) -> str:
    """Spells out line breaks, escapes, format characters and lone surrogates, as `repr` does."""
    return text if text.isprintable() else "".join(_spell(x) for x in text)


def word(text: str) -> str:
    """The text as it is, or quoted if it could be taken for more than one field."""
    if _WORD.fullmatch(text):
        return text
    return '"{}"'.format(printable(text.replace("\\", "\\\\").replace('"', '\\"')))


def _spell(character: str) -> str:
    return character if character.isprintable() else repr(character)[1:-1]
