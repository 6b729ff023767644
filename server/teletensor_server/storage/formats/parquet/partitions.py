"""The columns that a partitioned table keeps in its folders' names, such as "year=2024"."""

import urllib.parse

from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.storage.files.location import Location

_NULL = "__HIVE_DEFAULT_PARTITION__"


def keys_of(part: Location, request: LoadRequest) -> dict[str, str | None]:
    """The request's path is the table's folder, or else the file itself."""
    folders = part.shown.removeprefix(request.path.rstrip("/")).split("/")[:-1]
    pairs = (map(urllib.parse.unquote, x.split("=", 1)) for x in folders if "=" in x)
    return {key: None if text == _NULL else text for key, text in pairs}
