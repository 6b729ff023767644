"""Holds a call's arguments to the annotations of a pack's function."""

import collections.abc
import enum
import inspect
import os
import types
import typing
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import numpy.typing as npt

from teletensor_protocol import dtypes
from teletensor_protocol.errors import InvalidTypeError, quote

_NUMBER_KINDS = {bool: "b", int: "iu", float: "iuf", complex: "iufc"}
_SEQUENCES = (list, tuple, collections.abc.Sequence, collections.abc.Iterable)
_PATHS = (Path, PurePath, os.PathLike)
# For names that a module imports only under `TYPE_CHECKING`.
_USUAL_NAMES = {
    **vars(typing),
    **vars(collections.abc),
    "np": np,
    "numpy": np,
    "npt": npt,
    "ndarray": np.ndarray,
    "Path": Path,
    "os": os,
    "NDArray": npt.NDArray,
    "ArrayLike": npt.ArrayLike,
    "DTypeLike": npt.DTypeLike,
}


class _MismatchError(Exception):
    pass


def hints_of(signature: inspect.Signature, namespace: dict[str, Any]) -> dict[str, Any]:
    given = {name: x.annotation for name, x in signature.parameters.items()}
    given["return"] = signature.return_annotation
    annotations = {name: x for name, x in given.items() if x is not signature.empty}
    holder = types.SimpleNamespace(__annotations__=annotations)
    return typing.get_type_hints(holder, _USUAL_NAMES | namespace)


def _unaliased(hint: Any) -> Any:
    """From Python 3.12 on, NumPy's `NDArray` and `ArrayLike` can be `type` statements."""
    return getattr(typing.get_origin(hint) or hint, "__value__", hint)


def _options(hint: Any) -> list[Any]:
    hint = _unaliased(hint)
    if isinstance(hint, typing.TypeVar):
        return [x for y in hint.__constraints__ or [hint.__bound__ or Any] for x in _options(y)]
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [x for option in typing.get_args(hint) for x in _options(option)]
    return [hint]


def _kind(hint: Any) -> Any:
    return typing.get_origin(hint) or hint


def _takes_array(hint: Any) -> bool:
    return _kind(hint) is np.ndarray or hasattr(_kind(hint), "__array__")  # as in `ArrayLike`


def is_array(hint: Any) -> bool:
    return any(map(_takes_array, _options(hint)))


def _is_path(hint: Any) -> bool:
    return any(_kind(x) in _PATHS for x in _options(hint))


def has_paths(hint: Any) -> bool:
    """Whether it is a path, or a sequence of nothing else."""
    nests = (typing.get_args(x) for x in _options(hint) if _kind(x) in _SEQUENCES)
    return _is_path(hint) or any(x and all(y is ... or _is_path(y) for y in x) for x in nests)


def is_plain(x: Any) -> bool:
    """Whether its text gives nothing of the server away."""
    if isinstance(x, tuple | list):
        return all(map(is_plain, x))
    return x is None or type(x) in (bool, int, float, complex, str)


def describe(hint: Any) -> str:
    return inspect.formatannotation(hint)


def checked(name: str, value: Any, hint: Any, locate: Callable[[str], Path]) -> Any:
    """The value as the annotation has it: a list may be a tuple, and a path's text a `Path`."""

    def convert(x: Any, hint: Any) -> Any:
        options = _options(hint)
        if x is None and type(None) in options:
            return None
        if _is_path(hint):  # beside `str` too, or that would be a way round the roots
            options = [Path, *(option for option in options if option is not str)]
        elif is_array(hint):
            # `ArrayLike` has `str` and `bytes`, and means neither.
            words = [] if bytes in options else [str, typing.Literal]
            options = [np.ndarray, *(option for option in options if _kind(option) in words)]
        for option in sorted(options, key=lambda option: option is not type(x)):
            try:
                return convert_to(x, _kind(option), typing.get_args(option))
            except _MismatchError:
                pass
        raise _MismatchError

    def convert_to(x: Any, kind: Any, members: tuple[Any, ...]) -> Any:
        if kind is Any or kind is object:
            return x
        if kind is np.ndarray and _is_numbers(x):
            return np.asarray(x)
        if kind in _NUMBER_KINDS and _is_number(x, _NUMBER_KINDS[kind]):
            return kind(x)
        if kind is Path and isinstance(x, str):
            return locate(x)
        if kind is typing.Literal and any(type(x) is type(y) and x == y for y in members):
            return x
        if isinstance(kind, enum.EnumMeta) and type(x) in (int, str):
            for member in list[Any](kind):
                if member.value == x:
                    return member
        if kind is tuple and members and ... not in members:
            if isinstance(x, list | tuple) and len(x) == len(members):
                return tuple(map(convert, x, members))
        elif kind in _SEQUENCES and isinstance(x, list | tuple):
            items = [convert(y, members[0] if members else Any) for y in x]
            return tuple(items) if kind is tuple else items
        elif kind in (dict, collections.abc.Mapping) and isinstance(x, dict):
            keys, values = members or (Any, Any)
            return {convert(key, keys): convert(y, values) for key, y in x.items()}
        elif kind is np.dtype and isinstance(x, str | np.dtype):
            return dtypes.canonical(x)
        elif kind in (str, slice) and isinstance(x, kind):
            return x
        raise _MismatchError

    try:
        return convert(value, hint)
    except _MismatchError:
        shown = "an array" if isinstance(value, np.ndarray) else quote(value)
        wanted = "an array" if is_array(hint) else describe(hint)
        raise InvalidTypeError(f"{name} has to be {wanted}, not {shown}") from None
    finally:
        locate = Path  # `convert` is in a cycle, which would keep the caller and its arrays


def _is_numbers(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return all(map(_is_numbers, x))
    return isinstance(x, np.ndarray | np.generic | int | float | complex)


def _is_number(x: Any, kinds: str) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return not x.ndim and x.dtype.kind in kinds
    return type(x) in _NUMBER_KINDS and _NUMBER_KINDS[type(x)][-1] in kinds
