"""The columns that a partitioned table keeps in its folders' names, such as "year=2024"."""

import re
import urllib.parse

from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.storage.files.location import Location

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def keys_of(part: Location, request: LoadRequest) -> dict[str, int | str | None]:
    """The request's path is the table's folder, or else the file itself."""
    folders = part.shown.removeprefix(request.path.rstrip("/")).split("/")[:-1]
    pairs = (map(urllib.parse.unquote, x.split("=", 1)) for x in folders if "=" in x)
    return {key: _value(text) for key, text in pairs}


def _value(text: str) -> int | str | None:
    return int(text) if _INTEGER.fullmatch(text) else None if text == _NULL else text
