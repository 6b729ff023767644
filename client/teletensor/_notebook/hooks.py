"""Gives the lower layers their displays. Each display's module loads at its first use."""

from typing import TYPE_CHECKING, Any

from teletensor import _display, _loading, _modes
from teletensor._handles.handle import TensorHandle, method
from teletensor._notebook.bars import ProgressBar
from teletensor._transport import progress

if TYPE_CHECKING:
    from teletensor._notebook.previews import Preview


@method("__repr__")
def _as_text(self: TensorHandle) -> str:
    if _modes.is_script and self._can_print():  # as in `print([x, y])`
        return self._numpy_text(is_repr=True)
    try:
        _loading.preload("teletensor._notebook.handles")
        from teletensor._notebook import handles
    except ImportError:  # Python is exiting
        return self._outline()
    return handles.as_text(self)


@method("_repr_html_")
def _as_html(self: TensorHandle) -> str:
    _loading.preload("teletensor._notebook.handles")
    from teletensor._notebook import handles

    return handles.as_html(self)


@method("preview")
def _preview(self: TensorHandle) -> "Preview":
    from teletensor._notebook import previews

    return previews.of(self)


def _context_card(attachment: Any) -> Any:
    from teletensor._notebook import contexts

    return contexts.card(attachment)


def _definition_card(definition: Any) -> Any:
    from teletensor._notebook import listings

    return listings.of_definition(definition)


def _inventory_card(*parts: Any) -> Any:
    from teletensor._notebook import inventories

    return inventories.card(*parts)


def _job_card(*parts: Any) -> Any:
    from teletensor._notebook import jobs

    return jobs.card(*parts)


def _traced_function_card(name: str, body: Any, traces: list[bytes]) -> Any:
    from teletensor._notebook import listings

    return listings.of_traced(name, body, traces)


_display.context_card = _context_card
_display.definition_card = _definition_card
_display.inventory_card = _inventory_card
_display.job_card = _job_card
_display.traced_function_card = _traced_function_card
progress.reporter = ProgressBar
