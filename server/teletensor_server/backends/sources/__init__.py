"""Arrays that are never whole in memory: a `source` gives any part of one when it is asked.

A source is a file's array, a formula, or a view of other sources, so a part costs only the parts
that it is made of. `kernels` has the ops that make sources of sources, out of `leaves`, `views`,
`joins`, `picks` and `formulas`. `cutting` chooses the blocks in which a whole one is read, and
Dask schedules those. Nothing here imports Dask, and all of it can be sent to a cluster.
"""
