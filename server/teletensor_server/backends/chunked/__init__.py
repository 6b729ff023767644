"""Ops as Dask graphs over NumPy's kernels, for a cluster or for the server's own threads.

`kernels` build an op's graph with `chunking` and `graphs` out of `tasks`. `reading` turns a source
into a graph and back, so the ops that only move elements are those of `sources`.
"""
