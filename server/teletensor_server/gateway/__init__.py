"""The gRPC service: where it listens, and a handler for each RPC.

The `listener` has `tls`, by default with the server's `own_certificate`. `service` binds each RPC
to its handler, behind the token check in `rpc`. The longer handlers are in `stream`, `transfers`
(with `rings`), `looking`, `administration` and `health`, and they share the `Host` in `hosting`.
"""
