"""The gRPC service: where it listens, who may call, and a handler for each RPC.

The `listener` has `tls`, by default with the server's `own_certificate`. `service` binds each RPC
to its handler. `rpc` first shows the caller's token to the `gate`, which follows the `token_file`.
The longer handlers are in `stream`, `transfers` (with `rings`), `peeking`, `administration` and
`health`, and they share the `Host` in `hosting`.
"""
