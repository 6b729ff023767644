"""Takes arrays to devices that may be of other contexts. Those pass through this client."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from teletensor._core.device_target import DeviceTarget, ServerTarget
from teletensor._core.values import Cell
from teletensor._devices.custom import observe
from teletensor._handles.apply import as_whole, move, read
from teletensor._handles.handle import TensorHandle
from teletensor._handles.reading import device_target_of
from teletensor_protocol.dtypes import Array, DType

T = TypeVar("T")

# A parallel array: a handle for each component, with those of nested devices laid end to end.
Parts: TypeAlias = tuple[TensorHandle, ...]


def by_context(
    items: Iterable[T], place: Callable[[T], DeviceTarget]
) -> dict[ServerTarget, list[T]]:
    groups: dict[ServerTarget, list[T]] = {}
    for item in items:
        groups.setdefault(place(item).home, []).append(item)
    return groups


def carry(x: TensorHandle, place: DeviceTarget) -> TensorHandle:
    """x on that device. Gradients find their way back."""
    source = device_target_of(x)
    if source.home is place.home or place.spans_contexts:
        return move(x, place)
    value = read(x, source)
    array = as_whole(value).resolve()
    copy = place.put(array, array.dtype)
    observe(
        [value], [copy], lambda use: [g if g is None else carry(g, source) for g in use.gradients]
    )
    return TensorHandle(Cell(copy))


def _copies(
    places: Sequence[DeviceTarget], first_copy: Callable[[DeviceTarget], TensorHandle]
) -> Parts:
    """Each server makes the rest of its copies from the first."""
    found: dict[DeviceTarget, TensorHandle] = {}
    for group in by_context(dict.fromkeys(places), lambda place: place).values():
        first = first_copy(group[0])
        found |= {place: move(first, place) for place in group}
    return tuple(TensorHandle(Cell(found[place]._cell.value)) for place in places)


def upload_to_all(array: Array, dtype: DType, places: Sequence[DeviceTarget]) -> Parts:
    return _copies(places, lambda place: TensorHandle(Cell(place.put(array, dtype))))


def copy_to_all(x: TensorHandle, places: Sequence[DeviceTarget]) -> Parts:
    home = device_target_of(x).home
    array = None if all(place.home is home for place in places) else x.resolve()

    def first_copy(place: DeviceTarget) -> TensorHandle:
        if array is None or place.home is home:
            return x
        return TensorHandle(Cell(place.put(array, array.dtype)))

    return _copies(places, first_copy)
