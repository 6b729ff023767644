"""One element of a server's array, as a value that takes no record until it has to."""

from typing import Any, TypeAlias

from teletensor._core.layouts import Layout
from teletensor._core.values import TapeKey, Value
from teletensor_protocol.ops import Attrs
from teletensor_protocol.specs import Spec

# An array, an offset in it, and any increment that is still to be made to the element there. That
# is an update's attributes and its operand: a number, a value, or the origin of another element.
Origin: TypeAlias = tuple[Value, int, tuple[Attrs, Any] | None]


class Element(Value):
    """An op names it by its array's id and an offset.

    That array never changes, so it is copied only for the sake of memory: before an update, an
    upload or any but a small result, or when the queue is idle. Most elements are gone by then.
    An increment is put off too, so that `A[i] += y` is one record: the store's.
    """

    __slots__ = ("layout", "source")
    __del__ = int  # `source` frees what there is to free
    __init__: Any = object.__init__  # its fields are quicker to set from outside
    site = None
    layout: Layout
    source: Origin | Value

    def keep(self) -> bool:
        """Gives it a value of its own. False if it had one."""
        if type(self.source) is not tuple:
            return False
        self.owner.keep(self)  # type: ignore[attr-defined]
        return True

    def is_plain_part_of(self, array: Value) -> bool:
        return type(self.source) is tuple and self.source[0] is array and not self.source[2]

    def _copy(self) -> Any:
        self.keep()
        return self.source

    @property
    def id(self) -> int:  # type: ignore[override]
        return self._copy().id  # type: ignore[no-any-return]

    def alias(self, spec: Spec, tape_key: TapeKey | None) -> Value:
        return self._copy().alias(spec, tape_key)  # type: ignore[no-any-return]
