"""Merges NumPy's ops into fewer instructions, with the same results to the last bit.

Large elementwise ops and reductions are evaluated block by block, in cache and on several cores.
Each block goes through NumPy's own kernels, and sums are added up in NumPy's order. So a result
does not depend on which ops were fused, nor on what the threads did. `traits` says what may be done
with each op, and `grouping` which ops share a `loop`. `passes` runs that over its `blocks`, and
feeds its `reductions`.

Where the compiler knows all of a loop's ops, that is `compiled` whole, with its updates, and runs
as above only until its code is ready. In any other loop it takes the stretches that it knows.
`formulas` describes both to it.

A function's small ops are merged into `runs`. Those and loops keep their values in `registers`.
"""
