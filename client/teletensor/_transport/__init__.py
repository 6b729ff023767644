"""The connection to a server: the outbox of batches, the link that carries them, and transfers.

Nothing here knows about handles, or draws anything: long waits report to the hook in `progress`.
"""

from typing import Any

# Dispatch, an exit and a fork need these, and must not load gRPC for them.
BATCH_OPS = 1024
CLOSE_SECONDS = 1.0
open_links: set[Any] = set()  # of `Link`
