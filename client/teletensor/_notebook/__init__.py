"""What people look at: displays of handles, contexts and functions, previews and cost reports.

Only `extension` needs IPython. Each display's module loads at its first use.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from teletensor._notebook.cards import Card


class Displayed:
    """`print` and IPython show its card."""

    def _card(self) -> "Card":
        raise NotImplementedError

    def _outline(self) -> str:
        """The `repr`. IPython would prefer a subclass's own `__repr__` to the card."""
        return str(self)

    def __repr__(self) -> str:
        return self._outline()

    def __str__(self) -> str:
        return self._card().text()

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self._card().html()
