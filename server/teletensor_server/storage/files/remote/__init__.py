"""A root that fsspec reaches: a bucket, or whatever a plug-in adds.

`store` makes it behave as a disk does, out of the calls in `system`. `reader` fetches what is
read, and `swapping` replaces files and folders.
"""
