"""Zarr, through zarr-python. Formats 2 and 3 are read, and a new store is written in 3."""

from teletensor_server.storage.formats.zarr.reading import read
from teletensor_server.storage.formats.zarr.writing import updating, write

__all__ = ["read", "updating", "write"]
