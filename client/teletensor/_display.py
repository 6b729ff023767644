"""The base of objects that print as a card, and the hooks by which `_notebook` makes those."""

from collections.abc import Callable
from typing import Any

context_card: Callable[..., Any]
definition_card: Callable[..., Any]
inventory_card: Callable[..., Any]
job_card: Callable[..., Any]
traced_function_card: Callable[..., Any]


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
