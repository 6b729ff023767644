"""Functions: `tt.function`, `cond`, `while_loop`, `FunctionBuilder`, and their definitions.

A `Graph` is the target that records ops. A trace is reused only if its Python is pure: `monitor`
sees what code runs, `guard_builder` finds the state that this code can use, and `watching` makes
guards and doubts of what they found.
"""
