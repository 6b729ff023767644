"""What decides whether a call can use an earlier trace."""

import enum
import inspect
from collections.abc import Callable, Iterable, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._array.variable import Variable, as_fitting
from teletensor._handles.apply import handles_in
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import guards
from teletensor._tracing.definition import TensorSpec
from teletensor._tracing.guards import ATOMS
from teletensor._tracing.purity import Origin, origin_of
from teletensor._tracing.python import ARRAYS
from teletensor._tracing.recording import is_parameter, is_scalar, order_of
from teletensor_protocol import dtypes, layout, ops, specs
from teletensor_protocol.errors import InvalidTypeError, translating

_MAX_DEPTH = 8  # of objects within an argument, which may refer to each other
_PLAIN = frozenset((type(None), bool, int, str, bytes))


def key_of(x: Any) -> object:
    """An array's shape, dtype and order, and anything else's value or else its identity."""
    kind = type(x)
    if kind is TensorHandle and (spec := x._spec).strides is not None:
        order = layout.copy_order(spec.shape, spec.strides)
        return spec.shape, spec.dtype, order, spec.form == specs.NUMPY_SCALAR
    if kind in _PLAIN:
        return kind, x
    if is_parameter(x):
        return x.shape, x.dtype, order_of(x), is_scalar(x)
    if isinstance(x, TensorSpec):
        return x
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they trace differently.
    if isinstance(x, float | complex):
        return kind, repr(x)
    if isinstance(x, slice) and _PLAIN.issuperset(map(type, (x.start, x.stop, x.step))):
        return kind, repr(x)
    if isinstance(x, set | frozenset):
        return kind, frozenset(map(key_of, x))
    if is_known_by_identity(x):
        return kind, id(x)
    return kind, x, *map(_key_of_member, _members(x))


def _members(x: Any) -> Iterable[Any]:
    """Objects that are equal can still differ in what a function reads from them."""
    if isinstance(x, tuple):
        return x
    if isinstance(x, enum.Enum) or origin_of(type(x).__module__) is not Origin.USER:
        return ()
    slots = (vars(base) for base in type(x).__mro__ if "__slots__" in vars(base))
    found = (y for space in slots for y in space.values() if isinstance(y, MemberDescriptorType))
    return [*getattr(x, "__dict__", {}).values(), *(guards.slot(y, x) for y in found)]


def _key_of_member(x: Any, depth: int = 0) -> object:
    if isinstance(x, ATOMS):
        return type(x), repr(x) if isinstance(x, guards.TOLD_APART_BY_TEXT) else x
    if depth == _MAX_DEPTH or is_known_by_identity(x):
        return id(x)
    return type(x), x, *[_key_of_member(y, depth + 1) for y in _members(x)]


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
        x = np.stack(x) if handles_in(x) else as_fitting(x, spec.dtype)
    given = (
        x._spec if isinstance(x, TensorHandle) else specs.dense(x.shape, dtypes.canonical(x.dtype))
    )
    wanted = specs.dense(spec.shape, spec.dtype)
    message = f"input {index} must be {wanted.describe()}, not {given.describe()}"
    ops.control.check_same(given, wanted, message)
    return x
