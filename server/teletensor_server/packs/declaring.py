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

    @property
    def __wrapped__(self) -> Function:
        return self.function

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def namespace(self) -> dict[str, Any]:
        """Of the module that defines it."""
        inner = getattr(self.function, "func", self.function)  # of a `functools.partial`
        return getattr(inspect.unwrap(inner), "__globals__", {})

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        return checking.hints_of(self.signature, self.namespace)

    @functools.cached_property
    def arrays(self) -> list[str]:
        """The parameters that take arrays. If no annotation has one, a first that has none."""
        names = list(self.signature.parameters)
        found = [name for name in names if checking.is_array(self.hints.get(name))]
        return found or [name for name in names[:1] if name not in self.hints]

    @functools.cached_property
    def tuple_size(self) -> int:
        """Of its result, or 0 for an array by itself."""
        returned = self.hints.get("return")
        fields = getattr(returned, "_fields", ())
        members = typing.get_args(returned) if typing.get_origin(returned) is tuple else fields
        size = len(Rule(self.rule).results) if self.rule else 0
        if members and ... not in members:
            return len(members)
        if members and not size:
            raise ValueError("a tuple of results has to have a fixed length")
        return size if members or size > 1 else 0

    def describe(self, name: str) -> packs_pb2.PackOp:
        """It raises if the declaration does not hold together."""
        if not set(self.cut) <= set(self.arrays):
            raise ValueError("`cut` has to list parameters that take arrays")
        if not all(x is None or callable(x) for x in (self.gradient, self.reach, self.seconds)):
            raise TypeError("`gradient`, `reach` and `seconds` have to be functions")
        rule, counts = self.rule, (len(self.arrays), self.tuple_size or 1)
        if self.is_elementwise and not rule:
            rule = "->".join(",".join(["(...)"] * n) for n in counts)
        if rule and (len((parsed := Rule(rule)).inputs), len(parsed.results)) != counts:
            raise ValueError("its rule needs a term for each array and for each result")
        return packs_pb2.PackOp(
            name=name,
            doc=inspect.getdoc(self.function) or "",
            parameters=map(self._describe_parameter, self.signature.parameters.values()),
            rule=rule,
            tuple_size=self.tuple_size,
            fields=getattr(self.hints.get("return"), "_fields", ()),
            has_gradient=self.gradient is not None,
        )

    def _describe_parameter(self, parameter: inspect.Parameter) -> _Listed:
        hint, default = self.hints.get(parameter.name), parameter.default
        listed = _Listed(name=parameter.name, kind=parameter.kind.value)
        if parameter.name in self.arrays:
            listed.role, listed.annotation = _Listed.ARRAY, "array"
        elif hint is not None:
            listed.role = _Listed.PATH if checking.has_paths(hint) else _Listed.DATA
            listed.annotation = checking.describe(hint)
        if default is not parameter.empty:
            listed.default_text = repr(default) if checking.is_plain(default) else "..."
        if type(default) is int and 0 <= default < 2**63:
            listed.default_length = default
        return listed


def op(**traits: Any) -> Callable[[Function], PackOp]:
    """Gives a pack's function a rule, a gradient or other traits, which `PackOp` lists."""
    return lambda function: PackOp(function, **traits)
