"""Sizes and other people's text, as both sides show them."""


def show_size(total: int, space: str = "") -> str:
    power = min(max(total.bit_length() - 1, 0) // 10, 4)
    return f"{total / 1024**power:.1f}{space}{'KMGT'[power - 1]}iB" if power else f"{total}{space}B"


def printable(text: str) -> str:
    """Spells out line breaks, escapes, format characters and lone surrogates, as `repr` does."""
    return text if text.isprintable() else "".join(_spell(x) for x in text)


def _spell(character: str) -> str:
    return character if character.isprintable() else repr(character)[1:-1]
