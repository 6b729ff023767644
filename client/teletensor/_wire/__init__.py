"""The connection to a server. Nothing here knows about handles."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from teletensor._wire.link import Link

# An exit or a fork needs these, and must not load gRPC for them.
CLOSE_SECONDS = 1.0
open_links: set["Link"] = set()
