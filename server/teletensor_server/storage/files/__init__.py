"""The folders and buckets that the operator has granted.

`roots` turns a client's path into a `location` in a `store`, which is `local` or `remote`. `calls`
answers file requests, with `changes`, `globbing`, and the open files of `handles` and `writers`.
`staging` and `syncing` keep a crash from leaving half a file, and `consolidation` keeps a change
from leaving a Zarr store's summary stale.
"""
