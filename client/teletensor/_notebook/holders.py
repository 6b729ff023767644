"""Which of a notebook's variables and past outputs hold each array."""

import collections
import gc
import types
from collections.abc import Iterator
from typing import Any

from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell, Value
from teletensor._handles.handle import TensorHandle
from teletensor._remote.attachment import Attachment

# These lead to all the rest of the process.
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.FrameType, DeviceTarget)
_MAX_OBJECTS = 2000  # for each name


def is_in(attachment: Attachment, value: Value) -> bool:
    owner = getattr(value, "owner", None)  # another thread may be making it
    return isinstance(owner, Attachment) and owner.home is attachment


def in_variables(shell: Any, attachment: Attachment) -> dict[int, list[str]]:
    own = {str(k): x for k, x in list(shell.user_ns.items()) if k not in shell.user_ns_hidden}
    return _by_id(own, shell, attachment)


def in_outputs(shell: Any, attachment: Attachment) -> dict[int, list[str]]:
    outputs = {f"Out[{n}]": x for n, x in list(shell.history_manager.output_hist.items())}
    return _by_id(outputs, shell, attachment)


def _by_id(named: dict[str, Any], shell: Any, attachment: Attachment) -> dict[int, list[str]]:
    names = collections.defaultdict(list)
    for name, root in named.items():
        found = (
            x._cell if issubclass(type(x), TensorHandle) else x for x in _contents(root, shell)
        )
        values = (x.value for x in found if issubclass(type(x), Cell))
        for value_id in {x.id for x in values if is_in(attachment, x)}:
            names[value_id].append(name)
    return dict(names)


def _contents(root: Any, shell: Any) -> Iterator[Any]:
    """Its items and attributes, and theirs, the nearest first. None of their code is run."""
    found, seen = [root], {id(shell), id(shell.user_ns), id(shell.history_manager.output_hist)}
    for x in found:
        if id(x) not in seen and not issubclass(type(x), _OPAQUE):
            seen.add(id(x))
            yield x
            if (room := _MAX_OBJECTS - len(found)) > 0:
                found += filter(gc.is_tracked, gc.get_referents(x)[:room])
