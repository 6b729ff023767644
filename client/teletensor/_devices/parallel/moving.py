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
    items: Iterable[T], target: Callable[[T], DeviceTarget]
) -> dict[ServerTarget, list[T]]:
    groups: dict[ServerTarget, list[T]] = {}
    for item in items:
        groups.setdefault(target(item).home, []).append(item)
    return groups


def carry(x: TensorHandle, target: DeviceTarget) -> TensorHandle:
    """x on that device. Gradients find their way back."""
    source = device_target_of(x)
    if source.home is target.home or target.spans_contexts:
        return move(x, target)
    value = read(x, source)
    array = as_whole(value).resolve()
    copy = target.put(array, array.dtype)
    observe(
        [value], [copy], lambda use: [g if g is None else carry(g, source) for g in use.gradients]
    )
    return TensorHandle(Cell(copy))


def _copies(
    targets: Sequence[DeviceTarget], first_copy: Callable[[DeviceTarget], TensorHandle]
) -> Parts:
    """Each server makes the rest of its copies from the first."""
    found: dict[DeviceTarget, TensorHandle] = {}
    for group in by_context(dict.fromkeys(targets), lambda target: target).values():
        first = first_copy(group[0])
        found |= {target: move(first, target) for target in group}
    return tuple(TensorHandle(Cell(found[target]._cell.value)) for target in targets)


def upload_to_all(array: Array, dtype: DType, targets: Sequence[DeviceTarget]) -> Parts:
    return _copies(targets, lambda target: TensorHandle(Cell(target.put(array, dtype))))


def copy_to_all(x: TensorHandle, targets: Sequence[DeviceTarget]) -> Parts:
    home = device_target_of(x).home
    array = None if all(target.home is home for target in targets) else x.resolve()

    def first_copy(target: DeviceTarget) -> TensorHandle:
        if array is None or target.home is home:
            return x
        return TensorHandle(Cell(target.put(array, array.dtype)))

    return _copies(targets, first_copy)
