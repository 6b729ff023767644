"""Arrays that do not fit in memory, or are still in their files. To a client they are like others.

Each ordinary device has a `device` of this kind behind it, whose arrays are sources. `overflow`
decides where an op on them runs, and where its results go. `local` is the scheduler, unless there
is a cluster.
"""
