"""The RPC `Call`: one run of a context's function or model, for a caller with no attachment.

`callees` finds what a name stands for, and `arrays` reads its inputs and writes its results.
`running` runs it, on the event loop if `inline` is sure that it is short. Else the `dispatcher`
gives it a thread.
"""
