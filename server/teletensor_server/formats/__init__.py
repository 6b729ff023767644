"""Arrays to and from files. `catalogue` lists the formats, each of which has a module."""

from teletensor_server.formats.loading import load
from teletensor_server.formats.saving import save

__all__ = ["load", "save"]
