"""Arrow's IPC files, also called Feather; and Arrow's tables, as which Parquet is read too."""

from teletensor_server.storage.formats.arrow.ipc import read, write

__all__ = ["read", "write"]
