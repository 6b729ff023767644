"""Fills in the flags that were not given: from the environment, else from a TOML file.

The parser of `teletensor serve` is the only list of settings. pydantic-settings would save none of
this code, which is mostly messages, and would make a server's start 40% slower.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from teletensor_protocol.errors import quote
from teletensor_server.runtime import units

HELP = (
    "A flag that is not given comes from the environment, as in TELETENSOR_MEMORY_LIMIT=4GiB, "
    'or else from the file of --config, as in memory-limit = "4GiB". '
    "--SWITCH=false undoes a switch that is set there."
)
_PREFIX = "TELETENSOR_"
_OTHER_VARIABLES = [_PREFIX + name for name in ("ADDRESS", "CONFIG", "PATIENCE", "TOKEN")]
# The tests', and those that Kubernetes sets for a service whose name starts with "teletensor".
_FOREIGN = re.compile(
    r"TELETENSOR_(TEST_|(\w+_)?(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=(tcp|udp|sctp)://))"
)
_NAMED_URL = "NAME=URL"


class SettingsError(ValueError):
    pass


class Switch(argparse.Action):
    """Stands in for "store_true", so that a flag can also turn off what a setting turns on."""

    def __init__(self, option_strings: list[str], dest: str, **options: Any) -> None:
        options = {"default": False, "metavar": "false", **options}
        super().__init__(option_strings, dest, "?", const=True, type=units.switch, **options)

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        setattr(namespace, self.dest, value)


class Setting(NamedTuple):
    key: str
    value: Any
    origin: str


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE",
        default=argparse.SUPPRESS,
        help="a TOML file of the server's settings (default: $TELETENSOR_CONFIG)",
    )


class Settings:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._flags = {
            flag.option_strings[-1].removeprefix("--"): flag
            for flag in parser._actions
            if argparse.SUPPRESS not in (flag.help, flag.default)
        }
        self._variables = {_PREFIX + key.upper().replace("-", "_"): key for key in self._flags}
        self._used: list[Setting] = []

    def fill_in(self, given: dict[str, Any]) -> dict[str, Any]:
        """The values that the environment and the file add to the flags given, by `dest`."""
        config = given.get("config", os.environ.get("TELETENSOR_CONFIG"))
        found = [*(self._from_file(config) if config else ()), *self._from_environment()]
        latest = {x.key: x for x in found}
        self._used = [x for x in latest.values() if self._flags[x.key].dest not in given]
        return {self._flags[x.key].dest: x.value for x in self._used}

    def warnings(self) -> Iterator[str]:
        """An unknown variable is no error, since other programs set some."""
        known = [*self._variables, *_OTHER_VARIABLES]
        for name, text in sorted(os.environ.items()):
            is_ours = name.upper().startswith(_PREFIX) and not _FOREIGN.match(f"{name}={text}")
            if is_ours and name not in known:
                nearest = _nearest(name.upper(), known)
                yield f"the variable {name} is no setting, and is ignored. The nearest is {nearest}"

    def add_origins(self, problem: str) -> str:
        """Adds where a value came from, to a complaint that was made as if about a flag."""
        origins = []
        for key, value, origin in self._used:
            texts = [x.partition("=")[2] for x in value] if isinstance(value, list) else [value]
            quoted = [repr(str(x)) for x in texts if isinstance(x, str | Path)]
            if re.search(rf"--{key}(?![\w-])", problem) or any(x in problem for x in quoted):
                origins.append(origin)
        return f"{problem} (see {' and '.join(origins)})" if origins else problem

    def _from_environment(self) -> Iterator[Setting]:
        for name, key in self._variables.items():
            if text := os.environ.get(name, "").strip():
                flag = self._flags[key]
                # A path can hold commas and spaces, so a root ends only where another starts.
                between = r"[,\s]+(?=[\w.-]+=)" if flag.metavar == _NAMED_URL else r"\s*,\s*"
                texts = re.split(between, text) if _is_repeatable(flag) else [text]
                yield Setting(key, _convert(flag, texts, name), name)

    def _from_file(self, config: str) -> Iterator[Setting]:
        path = os.path.abspath(os.path.expanduser(config))
        spellings: dict[str, str] = {}
        for spelling, value in _read_toml(path).items():
            key = spelling.replace("_", "-")
            if key not in self._flags:
                advice = ", and the file has no sections" if isinstance(value, dict) else ""
                raise SettingsError(
                    f"{quote(spelling)} in {path} is no setting{advice}. "
                    f"The nearest is {_nearest(key.lower(), self._flags)!r}"
                )
            flag, origin = self._flags[key], f"{spelling!r} in {path}"
            if spellings.setdefault(key, spelling) != spelling:
                raise SettingsError(f"{origin} is set already, as {spellings[key]!r}")
            texts = [_anchor(flag, x, os.path.dirname(path)) for x in _texts(flag, value, origin)]
            yield Setting(key, _convert(flag, texts, origin), origin)


def _read_toml(path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeError:
        problem = "is not in UTF-8, as TOML must be"
    except (ValueError, RecursionError) as error:
        problem = f'is not TOML, whose lines are such as memory-limit = "4GiB": {error}'
    raise SettingsError(f"the settings file {path} {problem}")


def _is_repeatable(flag: argparse.Action) -> bool:
    return isinstance(flag, argparse._AppendAction)


def _texts(flag: argparse.Action, value: object, origin: str) -> list[str]:
    """A TOML value, as it would be typed after the flag."""
    items = value if isinstance(value, list) and _is_repeatable(flag) else [value]
    kinds: tuple[type, ...] = (str,)
    if isinstance(flag, Switch):
        kinds, wanted = (bool,), "true or false, without quotes"
    elif flag.metavar == _NAMED_URL:
        wanted = 'a table of strings, or a list such as ["NAME=URL"]'
        if isinstance(value, dict):
            items = [f"{name}={x}" if isinstance(x, str) else x for name, x in value.items()]
    elif flag.type in (units.size, units.duration, units.count, int, float):
        kinds, wanted = (str, int, float), "a number, or a string in quotes"
    else:
        wanted = "a string in quotes"
    if any(type(x) not in kinds for x in items):
        raise SettingsError(f"{origin} must be {wanted}")
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in items]


def _anchor(flag: argparse.Action, text: str, folder: str) -> str:
    """Makes a relative path start from the file's folder."""
    prefix = ""
    if flag.metavar == _NAMED_URL:
        match = re.match(r"[^=]*=(?:file:(?!/)|local:(?!/)|(?!file:|local:|.*://))", text)
        if not match:
            return text
        prefix = match[0]
    elif flag.type is not Path:
        if not text.startswith("unix:") or text.startswith("unix://"):
            return text
        prefix = "unix:"
    path = text.removeprefix(prefix)
    return prefix + os.path.join(folder, os.path.expanduser(path)) if path else text


def _convert(flag: argparse.Action, texts: list[str], origin: str) -> Any:
    values = []
    for text in texts:
        if not text or "\0" in text:
            raise SettingsError(f"{origin} is empty, or holds a NUL")
        if flag.metavar == _NAMED_URL and not re.match(r"\w[\w.-]*=.", text):
            raise SettingsError(f"{origin} takes NAME=URL, such as data=/srv/data")
        try:
            value = flag.type(text) if callable(flag.type) else text
        except (argparse.ArgumentTypeError, ValueError) as error:
            raise SettingsError(f"{origin}: {error}") from None
        if flag.choices is not None and value not in flag.choices:
            choices = ", ".join(map(str, flag.choices))
            raise SettingsError(f"{origin}: {quote(text)} is not one of {choices}")
        values.append(value)
    return values if _is_repeatable(flag) else values[0]


def _nearest(name: str, known: Iterable[str]) -> str:
    import difflib

    return difflib.get_close_matches(name, list(known), n=1, cutoff=0)[0]
