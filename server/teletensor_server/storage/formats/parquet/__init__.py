"""Parquet, through pyarrow. A column of lists, all of one length, has an axis for them."""

from teletensor_server.storage.formats.parquet.reading import read
from teletensor_server.storage.formats.parquet.writing import write

__all__ = ["read", "write"]
