"""All that is done for one user: in a process of its own, or beside a private server's gateway.

`methods` binds each RPC to its handler, which gets an `rpc`. The longer handlers are in `stream`,
`transfers` (with `rings`), `peeking`, `jobs`, `calling` and `administration`, and they share the
`Host` in `hosting`. `garbage` keeps resident memory to what is counted.

A worker process runs `main`. Each call reaches it on one of the `lines` that its `exchange` opens,
or by the `express`. By another line it asks its `neighbours` for memory, and for published arrays,
which `lending` gives.
"""
