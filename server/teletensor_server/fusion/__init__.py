"""Evaluates runs of large elementwise ops block by block, in cache and on several cores.

Each block goes through NumPy's own kernels, and sums are added up in NumPy's order. So a result
does not depend on which ops were fused, nor on what the threads did.
"""
