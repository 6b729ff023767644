"""The device `cluster:0`, whose arrays are chunked across the workers of a Dask cluster.

Ops become `chunked` graphs. Dask schedules, spills and recovers.

The `device` builds an op's graph, and `results` decides when graphs go over the `connection` to the
scheduler. The workers read sources with `tasks`. They also compute what is `out_of_core`.
"""
