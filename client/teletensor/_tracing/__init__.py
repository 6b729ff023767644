"""Functions: recording them, storing them and tracing Python into them.

A trace is reused only if its Python is pure. `monitor` sees what code runs, `survey` finds the
state that this code can use, and `watching` makes guards and doubts of what they found.
"""
