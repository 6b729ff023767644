"""The contract between teletensor's client and server.

Only `v1` is public: the `.proto` files and their stubs. The other modules are shared internals of
`teletensor` and `teletensor_server`, and can change in any release.

What is known of an array     `dtypes`, `shapes`, `layout`, `specs`, `indexing`, `devices`
What can be done with it      `ops`, with `attributes` and `sliding`; `functions`
How it travels                `tensors`, `literals`, `chunks`, `compression`
What can go wrong             `errors`
"""

PROTOCOL_VERSION = 3
DEFAULT_PORT = 7531

MAX_MESSAGE_BYTES = 128 << 20
MAX_OP_NUMBER = 4096
MAX_CAPTURES = 1 << 16
# Ops on this many elements are fused, so a client tries to keep a run of them in one batch.
LARGE_SIZE = 1 << 18
