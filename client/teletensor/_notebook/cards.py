"""The layout of every display, as text and as HTML. All text is escaped here, and only here.

The HTML takes the page's own text colour and shades with translucent grey, so it suits any theme.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from teletensor_connect.formatting import printable, show_size

_GREY = "rgba(128,128,128,.{})"
_MONO = "font-family:ui-monospace,Menlo,Consolas,monospace;"
ACCENT = "#3b8fd9"
_STATE_COLOURS = {**dict.fromkeys(["ready", "connected", "done"], "#2da44e"), "failed": "#e5534b"}
_OTHER_STATES = "#c69026"
_MAX_CELL = 100
_MAX_UNWRAPPED = 20


def size(nbytes: int) -> str:
    return show_size(nbytes, " ")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."


class Part(Protocol):
    def text(self) -> str: ...

    def html(self) -> str: ...


class Note(NamedTuple):
    words: str

    def text(self) -> str:
        return printable(self.words)

    def html(self) -> str:
        return f'<div style="margin-top:6px">{_escaped(self.words)}</div>'


class Listing(NamedTuple):
    lines: Sequence[str]

    def text(self) -> str:
        return "\n".join(map(printable, self.lines))

    def html(self) -> str:
        style = f"{_MONO}margin:6px 0 0;padding:0;background:none;color:inherit;white-space:pre"
        return f'<pre style="{style}">{html.escape(self.text())}</pre>'


class Gauge(NamedTuple):
    words: str
    fraction: float

    def text(self) -> str:
        return printable(self.words)

    def html(self) -> str:
        width = min(max(self.fraction, 0.005), 1)
        return (
            f'{Note(self.words).html()}<div style="margin-top:3px;background:{_GREY.format(25)}">'
            f'<div style="height:5px;width:{width:.1%};background:{ACCENT}"></div></div>'
        )


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()  # the columns that are set to the right

    def text(self) -> str:
        rows = [[printable(_shortened(x)) for x in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def cell(index: int, text: str) -> str:
            return text.rjust(widths[index]) if index in self.numeric else text.ljust(widths[index])

        return "\n" + "\n".join("  ".join(map(cell, range(len(x)), x)).rstrip() for x in rows)

    def html(self) -> str:
        def cell(tag: str, index: int, text: str) -> str:
            style = "padding:2px 14px 2px 0;border:none;vertical-align:top;"
            style += f"text-align:{'right' if index in self.numeric else 'left'};"
            style += "white-space:nowrap" if len(text) <= _MAX_UNWRAPPED else ""
            return f'<{tag} style="{style}">{_escaped(_shortened(text))}</{tag}>'

        def row(tag: str, cells: Sequence[str], style: str) -> str:
            inside = "".join(cell(tag, *x) for x in enumerate(cells))
            return f'<tr style="background:none;{style}">{inside}</tr>'

        head = row("th", self.header, f"border-bottom:1px solid {_GREY.format(4)}")
        body = "".join(row("td", x, _MONO) for x in self.rows)
        style = "margin:8px 0 0;border-collapse:collapse;color:inherit;font-size:inherit"
        return f'<table style="{style};table-layout:auto">{head}{body}</table>'


@dataclass
class Card:
    title: str
    facts: Sequence[str] = ()
    state: str = ""
    parts: list[Part] = field(default_factory=list)

    def text(self) -> str:
        facts = ", ".join(filter(None, [*self.facts, self.state]))
        head = printable(f"{self.title}: {facts}" if facts else self.title)
        return "\n".join([head, *filter(None, (part.text() for part in self.parts))])

    def html(self) -> str:
        facts = "".join(f'<span style="margin-left:12px">{_escaped(x)}</span> ' for x in self.facts)
        if self.state:
            colour = _STATE_COLOURS.get(self.state, _OTHER_STATES)
            dot = f'<span style="margin-left:12px;color:{colour}">&#9679;</span>'
            facts += f"{dot} {_escaped(self.state)}"
        style = (
            "display:inline-block;box-sizing:border-box;max-width:100%;overflow-x:auto;"
            f"padding:8px 12px;font-size:13px;line-height:1.4;border:1px solid {_GREY.format(4)};"
            f"border-radius:6px;background:{_GREY.format('06')}"
        )
        parts = "".join(part.html() for part in self.parts)
        # The classes keep a name such as "$x$" from being set as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">'
            f"<div><b>{_escaped(self.title)}</b> {facts}</div>{parts}</div>"
        )
