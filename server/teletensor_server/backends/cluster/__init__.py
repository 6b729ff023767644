"""The device `cluster:0`, whose arrays are chunked across the workers of a Dask cluster.

Ops become Dask graphs over NumPy's kernels. Dask schedules, spills and recovers.
"""
