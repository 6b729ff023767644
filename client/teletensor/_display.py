"""The base of objects that print as a card."""

from typing import Any


class Displayed:
    """`print` and IPython show its card."""

    def _card(self) -> Any:
        raise NotImplementedError

    def _outline(self) -> str:
        """The `repr`. IPython would prefer a subclass's own `__repr__` to the card."""
        return str(self)

    def __repr__(self) -> str:
        return self._outline()

    def __str__(self) -> str:
        return str(self._card().text())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return str(self._card().html())
