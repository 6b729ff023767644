"""The contract between teletensor's client and server.

The `.proto` files and the stubs in `v1` are public. The other modules are shared
internals of `teletensor` and `teletensor_server`.
"""

PROTOCOL_VERSION = 1
DEFAULT_PORT = 7531

MAX_MESSAGE_BYTES = 128 << 20
MAX_OP_NUMBER = 4096
MAX_CAPTURES = 1 << 16
# Ops on this many elements are fused, so a client tries to keep a run of them in one batch.
LARGE_SIZE = 1 << 18
