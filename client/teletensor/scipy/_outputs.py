"""The arrays that SciPy writes into: the op makes new ones, which are then assigned."""

from typing import Any

import numpy as np

from teletensor._handles import conversions, views
from teletensor._handles.apply import as_whole, has_data, home_of, upload
from teletensor._handles.handle import TensorHandle
from teletensor.scipy._serving import Call, is_remote
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_protocol.specs import Spec


def is_array(x: Any) -> bool:
    return isinstance(x, TensorHandle | np.ndarray)


class Output:
    """It takes an array's place among the call's arguments.

    `is_read` says that SciPy uses its old values. `spoils_input` says that SciPy still reads the
    input after it has begun to write, so that a call in place gives other values.
    """

    def __init__(
        self, call: Call, parameter: str, *, is_read: bool = False, spoils_input: bool = False
    ) -> None:
        self.array = out = call[parameter]
        self._name = call.name.rpartition(".")[2]
        is_handle = isinstance(out, TensorHandle)
        if out._read_only if is_handle else not out.flags.writeable:
            raise InvalidValueError(f"{self._name}: {parameter} array is read-only")
        shape, dtype = out._spec[:2] if is_handle else (out.shape, dtypes.canonical(out.dtype))
        self.spec: Spec = specs.dense(shape, dtype)
        is_in_place = self._is_input(call, parameter)
        if is_in_place and spoils_input:
            call.given[parameter] = {"is_input": True}
        elif self.spec.is_known and not is_read:
            call.given[parameter] = {"dtype": dtype, "shape": shape}
        if is_handle and not any(map(is_remote, call.given.values())):
            first = next(iter(call.given))
            call.given[first] = as_whole(upload(call[first], home_of(out)))

    def _is_input(self, call: Call, parameter: str) -> bool:
        """Any other overlap is refused, since SciPy's values would depend on its order of work."""
        shared = [
            name
            for name, x in call.given.items()
            if name != parameter and _share_memory(x, self.array)
        ]
        if set(shared) - {"input", "markers"} or not all(
            _are_same(call[name], self.array) for name in shared
        ):
            raise UnsupportedError(
                f"{self._name}: {parameter} overlaps {shared[-1]}, and is not simply the input: "
                "pass a copy of one of them"
            )
        return "input" in shared

    def write(self, result: TensorHandle) -> None:
        if isinstance(self.array, TensorHandle):
            self.array[...] = result
        elif has_data(result):
            conversions.check(result)
            self.array[...] = result.resolve()
        else:
            raise UnsupportedError(f"{self._name}: a function cannot write into a local array")


def _share_memory(x: Any, y: Any) -> bool:
    if isinstance(x, TensorHandle) and isinstance(y, TensorHandle):
        return x is y or (x._cell is y._cell and bool(np.shares_memory(x, y)))
    return isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and np.shares_memory(x, y)


def _are_same(x: Any, y: Any) -> bool:
    if isinstance(x, TensorHandle):
        return x is y or views.window_of(x) == views.window_of(y)
    return bool(x.__array_interface__ == y.__array_interface__)
