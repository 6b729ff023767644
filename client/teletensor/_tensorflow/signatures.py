"""The arguments of ops and functions, whose types and lengths can depend on attributes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from teletensor._tensorflow.data_types import ANY
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError


class Arg(NamedTuple):
    name: str
    type: str = ""
    type_attr: str = ""
    number_attr: str = ""
    type_list_attr: str = ""
    is_static: bool = False  # the kernel takes it as it comes, since it would rather know its value

    @classmethod
    def parse(cls, text: str) -> "Arg":
        """`x: T` or `x: int32`; `xs: N*T` or `xs: *Types` for a list; `$x: T` if it is static."""
        name, spelling = text.split(": ")
        count, star, kind = spelling.rpartition("*")
        field = "type_list_attr" if star and not count else "type" if kind in ANY else "type_attr"
        arg = cls(name.lstrip("$"), number_attr=count, is_static=name.startswith("$"))
        return arg._replace(**{field: kind})  # type: ignore[arg-type]

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def length(self, attrs: Mapping[str, Any]) -> int | None:
        """None until the attribute that decides it is set."""
        if self.type_list_attr:
            return len(attrs[self.type_list_attr]) if self.type_list_attr in attrs else None
        return attrs.get(self.number_attr) if self.number_attr else 1

    def types(self, attrs: Mapping[str, Any]) -> Sequence[str]:
        for name in (self.type_attr, self.number_attr, self.type_list_attr):
            if name and name not in attrs:
                raise InvalidValueError(f"the attribute {name} is not set")
        if self.type_list_attr:
            return attrs[self.type_list_attr]  # type: ignore[no-any-return]
        return [self.type or attrs[self.type_attr]] * (self.length(attrs) or 0)


def spans(args: Sequence[Arg], attrs: Mapping[str, Any], count: int) -> list[slice]:
    """Where each argument lies among `count` inputs. Lists of unset length share what is left."""
    lengths = [arg.length(attrs) for arg in args]
    fixed, unset = sum(n or 0 for n in lengths), lengths.count(None)
    each = max(count - fixed, 0) // unset if unset else 0
    if fixed + each * unset != count:
        raise InvalidValueError(f"takes {'at least ' * bool(unset)}{fixed} inputs, not {count}")
    found, start = [], 0
    for length in lengths:
        found.append(slice(start, start := start + (each if length is None else length)))
    return found


def check_types(what: str, given: Sequence[str], wanted: Sequence[str]) -> None:
    if len(given) != len(wanted):
        raise InvalidValueError(f"takes {len(wanted)} {what}s, not {len(given)}")
    for index, (has, needs) in enumerate(zip(given, wanted, strict=True)):
        if has != needs:
            raise InvalidTypeError(f"{what} {index} must be {needs}, not {has}")
