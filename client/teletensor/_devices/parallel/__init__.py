"""Parallel devices, and `all_reduce` across their components."""
