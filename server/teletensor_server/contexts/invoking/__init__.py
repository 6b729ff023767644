"""The RPC `Call`: one run of a context's function or model, for a caller with no attachment.

`callees` finds what a name stands for, and `arrays` reads its inputs and writes its results. The
`dispatcher` gives a call a thread for `running`. If its `estimate` is short, later calls with the
same one of the `outlines` run `inline`, on the event loop.
"""
