"""Evaluates runs of large elementwise ops block by block, in cache and on several cores.

Each block goes through NumPy's own kernels, and sums are added up in NumPy's order. So a result
does not depend on which ops were fused, nor on what the threads did.

Ops come from a `window` on a batch, which `eager` runs, or from the `bodies` of functions. `roles`
says what may be done with each, and `schedule` groups them. `passes` runs each `loop` over its
`blocks`, on the threads of the `crew`, and feeds its `reductions`.
"""
