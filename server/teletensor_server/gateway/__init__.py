"""The gRPC service: where it listens, who may call, and which worker answers. It runs no kernel.

The `listener` has `tls`, by default with the server's `own_certificate`. `service` binds each RPC.
`rpc` first shows the caller's token to the `gate`, which follows the `token_file`. `health` and
`administration` are answered here, and all else goes by `routing` to a worker.

The `pool` has a `worker_process` for each user, which the `nursery` forks. What one needs of the
others goes through `sharing`.
"""
