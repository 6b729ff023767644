"""The connection to a server. Nothing here knows about handles."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from teletensor._transport.link import Link
    from teletensor._transport.meters import Meter

# Dispatch, an exit and a fork need these, and must not load gRPC for them.
BATCH_OPS = 1024
CLOSE_SECONDS = 1.0
open_links: set["Link"] = set()
meters_running: list["Meter"] = []
