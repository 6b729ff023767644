"""A pack's op: a function on arrays, and what its author has said about it."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

from teletensor_protocol.packs.rules import Rule
from teletensor_protocol.v1 import packs_pb2
from teletensor_server.packs import checking

Function: typing.TypeAlias = Callable[..., Any]
_Listed = packs_pb2.PackOp.Parameter


@dataclasses.dataclass(frozen=True)
class Reach:
    """How far from its own place an element of a result looks, to either side along one axis."""

    depth: int
    _: dataclasses.KW_ONLY
    wraps: bool = False  # beyond one end of the axis it looks at the other end
    # Takes a block that was cut along this axis, and raises if its values make the op look further.
    check: Callable[[Any], None] | None = None


@dataclasses.dataclass(eq=False)
class PackOp:
    """The functions among its traits take the op's own arguments, unless they say otherwise."""

    function: Function
    _: dataclasses.KW_ONLY
    rule: str = ""
    # Takes the result's gradient, the result, and the arguments. Gives each array's gradient.
    gradient: Function | None = None
    # With either of these two it runs on blocks, several at once: on all cores, and in chunks.
    is_elementwise: bool = False
    # For results of its first array's shape. Gives a depth or a `Reach`, for all axes or for each.
    # None is an axis that it needs whole. Of the arrays that are cut it may use no values.
    reach: Function | None = None
    # The parameters that are cut. By default the first array, or all of an elementwise op's.
    cut: Sequence[str] = ()
    # About the longest that it takes. Without this it always runs in a process of its own.
    seconds: Callable[..., float] | None = None
    # It has caches, threads or a GPU, which a fork would lose. Only `close` can then stop it.
    keeps_state: bool = False

    # ---- For the bundled packs
    # Runs first, in the worker. It may change the `inspect.BoundArguments` that it is given.
    check: Callable[[inspect.BoundArguments], None] | None = None
    # Takes a `Team` and then the arguments, and runs in the worker. It reserves its own memory and
    # stops when the team's job is cancelled. If it raises `DeclinedError`, `function` runs.
    threaded: Function | None = None
    # Gives changes to the arguments, for calls that do the same, each on the last one's result.
    passes: Callable[..., list[dict[str, Any]]] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function)

    @functools.cached_property
    def arrays(self) -> list[str]:
        """The parameters that take arrays. With no annotations at all, that is the first."""
        names = list(self.signature.parameters)
        if self.hints.keys().isdisjoint(names):
            return names[:1]
        return [name for name in names if checking.is_array(self.hints.get(name))]

    def describe(self, name: str) -> packs_pb2.PackOp:
        """It raises if the declaration does not hold together."""
        returned = self.hints.get("return")
        fields = getattr(returned, "_fields", ())
        members = typing.get_args(returned) if typing.get_origin(returned) is tuple else fields
        if ... in members:
            raise ValueError("a tuple of results has to have a fixed length")
        if not set(self.cut) <= set(self.arrays):
            raise ValueError("`cut` has to list parameters that take arrays")
        rule, size = self.rule, len(members)
        if self.is_elementwise and not rule:
            rule = "->".join(",".join(["(...)"] * n) for n in (len(self.arrays), size or 1))
        if rule:
            parsed = Rule(rule)
            size = size or (len(parsed.results) if len(parsed.results) > 1 else 0)
            if (len(parsed.inputs), len(parsed.results)) != (len(self.arrays), size or 1):
                raise ValueError("its rule needs a term for each array and for each result")
        return packs_pb2.PackOp(
            name=name,
            doc=inspect.getdoc(self.function) or "",
            parameters=map(self._describe_parameter, self.signature.parameters.values()),
            rule=rule,
            tuple_size=size,
            fields=fields,
            has_gradient=self.gradient is not None,
        )

    def _describe_parameter(self, parameter: inspect.Parameter) -> _Listed:
        hint, default = self.hints.get(parameter.name), parameter.default
        listed = _Listed(name=parameter.name, kind=parameter.kind.value)
        if parameter.name in self.arrays:
            listed.role, listed.annotation = _Listed.ARRAY, "array"
        elif hint is not None:
            listed.role = _Listed.PATH if checking.is_path(hint) else _Listed.DATA
            listed.annotation = checking.describe(hint)
        if default is not parameter.empty:
            listed.default_text = repr(default) if checking.is_plain(default) else "..."
        if type(default) is int and 0 <= default < 2**63:
            listed.default_length = default
        return listed


def op(**traits: Any) -> Callable[[Function], PackOp]:
    """Gives a pack's function a rule, a gradient or other traits, which `PackOp` lists."""
    return lambda function: PackOp(function, **traits)
