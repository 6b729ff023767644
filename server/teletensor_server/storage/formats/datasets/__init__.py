"""xarray's Datasets. xarray decodes, combines and writes them, and never opens a client's file.

`opening` gives it the variables that the formats describe, and `unread` arrays to combine in their
place. `saving` has it write a new file.
"""

from teletensor_protocol.errors import UnsupportedError

try:
    import xarray  # noqa: F401
except ImportError as error:
    raise UnsupportedError(
        f"a Dataset needs xarray where the server runs: pip install 'teletensor[xarray]' ({error})"
    ) from None
