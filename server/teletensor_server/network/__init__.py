"""The gRPC service: where it listens, and a handler for each RPC."""
