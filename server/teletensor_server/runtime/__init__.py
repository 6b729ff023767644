"""What all work on the server runs on. It knows no op's kernel, file or RPC.

Memory     `memory` has values and the accounts that count them, within a share of the `ledger`;
           `shared_slots` holds the values that several clients see; `pages` deals with the system
Users      `users` counts what one holds against the `limits`
Work       `jobs` run on `threads`, in turns that the `pacer` sets, and stop by `cancelling`; fused
           loops borrow threads from a `thread_pool`
Processes  `forking` runs a long kernel as one of the server's `children`, after `halting` the rest
Settings   are spelt in `units`, with defaults from the `machine`
"""
