"""The server's log: one line on standard error for each record, as text or JSON."""

import argparse
import datetime
import json
import logging
import math
import sys
import threading
from typing import Any

from teletensor_connect.formatting import printable
from teletensor_server.process.escaping import word

_log = logging.getLogger(__name__)
# Any other attribute of a record came from `extra`.
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("logs")
    group.add_argument(
        "--log-format",
        type=str.lower,
        choices=list(_FORMATS),
        default="text",
        help="how records are written to standard error (default: %(default)s)",
    )
    group.add_argument(
        "--log-level",
        type=str.lower,
        choices=["debug", "info", "warning", "error"],
        default="info",
        help="the least that is logged (default: %(default)s)",
    )


def start(format_name: str, level_name: str) -> None:
    """Warnings and uncaught exceptions become records too."""
    level = logging.getLevelName(level_name.upper())
    handler = logging.StreamHandler()
    handler.setFormatter(_FORMATS[format_name]())
    # At DEBUG, the libraries for object stores log their credentials.
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler], force=True)
    logging.getLogger("teletensor_server").setLevel(level)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: _log.critical("the server failed", exc_info=error)
    threading.excepthook = lambda x: _log.error("a thread failed", exc_info=x.exc_value)
    sys.unraisablehook = lambda x: _log.error("an exception was ignored", exc_info=x.exc_value)


class _Formatter(logging.Formatter):
    def _fields(self, record: logging.LogRecord) -> dict[str, Any]:
        time = datetime.datetime.fromtimestamp(record.created, datetime.timezone.utc)
        fields = {
            "time": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().rstrip("\n"),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        for key, value in vars(record).items():
            if key not in _STANDARD and value is not None:
                fields.setdefault(key, value)
        return fields


class _Text(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = self._fields(record)
        head = [fields.pop("time"), fields.pop("level").upper()]
        tail = [fields.pop(key) for key in ("message", "traceback") if key in fields]
        if record.name.startswith("teletensor_server"):
            del fields["logger"]
        # The message comes last, so that nothing in it can pass for a field.
        if fields:
            head.append(f"[{' '.join(f'{key}={word(str(x))}' for key, x in fields.items())}]")
        return printable(" ".join(head + tail))


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps({key: _strict(value) for key, value in self._fields(record).items()})


def _strict(value: object) -> object:
    """Strict readers of JSON refuse NaN and lone surrogates."""
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value).encode(errors="backslashreplace").decode()


_FORMATS = {"text": _Text, "json": _Json}
