"""`ctx.ops`: the ops that packs have added to a server, as functions."""

import collections
import functools
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from teletensor._core.values import Target
from teletensor._files.paths import server_path
from teletensor._handles.apply import as_whole, handles_in, recorder_of, target_in, upload
from teletensor._handles.handle import TensorHandle
from teletensor._packs import calling
from teletensor._remote.attachment import Attachment
from teletensor._transport.retrying import UnaryCall
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import InvalidKeyError, quote, translating
from teletensor_protocol.packs.rules import Rule
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import packs_pb2
from teletensor_protocol.v1 import service_pb2 as pb

_Role = packs_pb2.PackOp.Parameter
_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


class _Text(str):
    """Shows in a signature without quotes."""

    __repr__ = str.__str__


class PackOps:
    """The ops that the server's operator has installed, each as a function on handles.

    `ctx.ops.NAME` is one, and so is `ctx.ops["PACK.NAME"]`. The first use asks the server.
    """

    __module__ = "teletensor"

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._listing: packs_pb2.PackOps | None = None
        self._functions: dict[str, Callable[..., Any]] = {}

    def _list(self) -> packs_pb2.PackOps:
        if self._listing is None:
            self._attachment.check_usable()
            answer = UnaryCall(self._attachment.link, "ListOps", pb.Empty()).run()
            self._listing = packs_pb2.PackOps.FromString(answer)
        return self._listing

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """By its name alone, if only one pack has it, or as "PACK.NAME"."""
        if name in self._functions:
            return self._functions[name]
        listing = self._list()
        found = [x for x in listing.ops if name in (x.name, _short(x.name))]
        if len(found) == 1:
            return self._functions.setdefault(name, _function(self._attachment, found[0]))
        if found:
            choices = " or ".join(f"ctx.ops[{x.name!r}]" for x in found)
            raise InvalidKeyError(f"several packs have an op {quote(name)}: use {choices}")
        skipped = listing.skipped and f". These failed to load: {', '.join(listing.skipped)}"
        raise InvalidKeyError(f"no pack on the server has an op {quote(name)}{skipped or ''}")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):  # notebooks probe for such names
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(error.args[0]) from None

    def __iter__(self) -> Iterator[str]:
        """Goes through their full names."""
        return (x.name for x in self._list().ops)

    def __contains__(self, name: object) -> bool:
        """Whether there is an op of this short or full name."""
        return any(name in (x, _short(x)) for x in self)

    def __dir__(self) -> list[str]:
        return sorted(set(map(_short, self)))

    def __repr__(self) -> str:
        return "<teletensor ops of packs>"  # a repr never waits for the server


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _signature(op: packs_pb2.PackOp) -> inspect.Signature:
    empty = inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(
                x.name,
                x.kind,  # type: ignore[arg-type]
                default=_Text(x.default_text) if x.HasField("default_text") else empty,
                annotation=_Text(x.annotation) if x.annotation else empty,
            )
            for x in op.parameters
        ]
    )


def _function(attachment: Attachment, op: packs_pb2.PackOp) -> Callable[..., Any]:
    short, signature, rule = _short(op.name), _signature(op), op.rule and Rule(op.rule)
    arrays = [x.name for x in op.parameters if x.role == _Role.ARRAY]
    paths = [x.name for x in op.parameters if x.role == _Role.PATH]
    lengths = {x.name: x.default_length for x in op.parameters if x.HasField("default_length")}
    named: Any = op.fields and collections.namedtuple("Result", op.fields, rename=True)
    choose_target = functools.partial(_target, attachment)

    def function(*args: Any, **kwargs: Any) -> Any:
        with translating(short):
            bound = signature.bind(*args, **kwargs)
            given = bound.arguments
            for name in given.keys() & paths:
                given[name] = _spelled(attachment, given[name])
            for name in given.keys() & arrays:
                if signature.parameters[name].kind not in _VARIADIC:
                    given[name] = _as_array(given[name], choose_target)
            results = [specs.UNKNOWN] * (op.tuple_size or 1)
            if rule:
                results = rule.apply([_spec(given.get(x)) for x in arrays], {**lengths, **given})
        nest = named(*results) if named else tuple(results) if op.tuple_size else results[0]
        return calling.call(
            op.name,
            bound.args,
            bound.kwargs,
            nest,
            has_gradient=op.has_gradient,
            choose_target=choose_target,
        )

    function.__name__ = function.__qualname__ = short
    function.__doc__, function.__module__ = op.doc, op.name.rpartition(".")[0]
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _target(attachment: Attachment, inputs: Sequence[Any]) -> Target:
    return recorder_of(inputs) or target_in(attachment, inputs)


def _spelled(attachment: Attachment, x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_spelled(attachment, y) for y in x]
    if isinstance(x, dict):
        return {key: _spelled(attachment, y) for key, y in x.items()}
    return server_path(attachment, x) if isinstance(x, str | os.PathLike) else x


def _as_array(x: Any, choose_target: Callable[[Sequence[Any]], Target]) -> Any:
    if x is None or isinstance(x, TensorHandle | np.ndarray | str):
        return x
    if handles_in(x):
        return as_whole(upload(x, choose_target([x])))
    return np.asarray(x)


def _spec(x: Any) -> Spec | None:
    if isinstance(x, np.ndarray):
        return specs.dense(x.shape, dtypes.canonical(x.dtype))
    return None if x is None else getattr(x, "_spec", specs.UNKNOWN)
