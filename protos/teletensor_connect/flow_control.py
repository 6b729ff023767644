"""HTTP/2's flow control, as both ends set it."""

import grpc

# How much of one call's data may be on its way, or unread. gRPC renews it by halves, so it
# carries at least 1 GB/s over a round trip of 30 ms.
WINDOW_BYTES = 64 << 20

_FIXED = {
    # Left to itself, gRPC starts at 4 MiB, probes for more ever less often while messages are
    # small, and lets a peer talk it up to 1 GiB.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": WINDOW_BYTES,
    "grpc.http2.max_frame_size": 4 << 20,  # without the probe it would stay at 16 KiB
}


def grpc_version() -> tuple[int, ...]:
    return tuple(map(int, grpc.__version__.split(".")[:2]))


# Without the probe, an earlier release shrinks the window to 64 KiB, whatever it is told.
OPTIONS = _FIXED if grpc_version() >= (1, 74) else {}
