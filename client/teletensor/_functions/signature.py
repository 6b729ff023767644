"""What decides whether a call can use an earlier trace."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._core import dispatch
from teletensor._functions.definition import TensorSpec
from teletensor._functions.python import ARRAYS
from teletensor._functions.recording import is_parameter, is_scalar
from teletensor._handles.handle import TensorHandle
from teletensor._handles.variable import Variable, as_fitting
from teletensor_protocol import dtypes, ops, specs
from teletensor_protocol.errors import InvalidTypeError, translating

_PLAIN = frozenset((type(None), bool, int, str, bytes))


def key_of(x: Any) -> object:
    """An array's shape and dtype, and anything else's value or, failing that, its identity."""
    kind = type(x)
    if kind is TensorHandle and (spec := x._spec).strides is not None:
        return spec.shape, spec.dtype, spec.form == specs.NUMPY_SCALAR
    if kind in _PLAIN:
        return kind, x
    if is_parameter(x):
        return x.shape, x.dtype, is_scalar(x)
    if isinstance(x, TensorSpec):
        return x
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they trace differently.
    if isinstance(x, float | complex):
        return kind, repr(x)
    if isinstance(x, slice) and _PLAIN.issuperset(map(type, (x.start, x.stop, x.step))):
        return kind, repr(x)
    if isinstance(x, set):
        return kind, frozenset(x)
    return kind, id(x) if is_known_by_identity(x) else x


def is_known_by_identity(x: Any) -> bool:
    if isinstance(x, Variable) or getattr(type(x), "__hash__", None) is object.__hash__:
        return True
    try:
        hash(x)
    except TypeError:
        return True
    return False


class InputSignature:
    """TensorSpecs, or nests of them, for a function's first parameters."""

    def __init__(self, declared: Sequence[Any], body: Callable[..., Any]) -> None:
        self._specs, self._structure = _tree.flatten(declared)
        are_specs = all(isinstance(spec, TensorSpec) for spec in self._specs)
        if not isinstance(declared, tuple | list) or not are_specs:
            raise InvalidTypeError("input_signature is a list of TensorSpecs, or of nests of them")
        self.declared = tuple(declared)
        self._python = inspect.signature(body)

    def match(
        self, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...], dict[str, Any]]:
        """The arguments as arrays, the same with specs in their place, and the keywords."""
        with translating("input_signature"):
            call = self._python.bind(*bound, *args, **kwargs)
            call.apply_defaults()
            args, count = call.args[len(bound) :], len(self.declared)
            given = _tree.leaves_like(self._structure, args[:count])
            arrays = list(map(_conforming, range(len(given)), given, self._specs))
        pairs = zip(arrays, self._specs, strict=True)
        traced = [x if isinstance(x, Variable) else spec for x, spec in pairs]
        actual, abstract = (
            (*_tree.unflatten(self._structure, leaves), *args[count:])
            for leaves in (arrays, traced)
        )
        return actual, abstract, call.kwargs


def _conforming(index: int, x: Any, spec: TensorSpec) -> Any:
    if not isinstance(x, ARRAYS):
        x = np.stack(x) if dispatch.handles_in(x) else as_fitting(x, spec.dtype)
    given = (
        x._spec if isinstance(x, TensorHandle) else specs.dense(x.shape, dtypes.canonical(x.dtype))
    )
    wanted = specs.dense(spec.shape, spec.dtype)
    message = f"input {index} must be {wanted.describe()}, not {given.describe()}"
    ops.control.check_same(given, wanted, message)
    return x
