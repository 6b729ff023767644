"""The device `cluster:0`, whose arrays are chunked across the workers of a Dask cluster.

Ops become Dask graphs over NumPy's kernels. Dask schedules, spills and recovers.

The `device` asks `kernels` for an op's graph, which they build with `chunking` and `graphs` out of
`tasks`. `results` decides when graphs go over the `connection` to the scheduler.
"""
