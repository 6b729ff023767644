"""What all work on the server runs on. It knows no op's kernel, file or RPC.

Memory    `memory` has values and the accounts that count them; `shared_slots` holds the values that
          several clients see
Users     `users` counts what each holds against the `limits`
Work      `jobs` run on `workers`, in turns that the `pacer` sets, and stop by `cancelling`; fused
          loops borrow threads from a `thread_pool`
Settings  are spelt in `units`, with defaults from the `machine`
"""
