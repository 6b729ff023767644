"""Runs batches and functions.

A batch     the `interpreter` runs its records, which name `numbered` ops, on a `table` of tensors.
            Large ops wait in a `lookahead`, and independent ones in a `parallel_group`.
            `variables` opens shared inputs, and `failures` stands in for what cannot be computed.
            The `stopwatch` times it on request
An op       `programs` prepares its step, under `errstate` or not, and calls the functions of a
            `function_library`
A program   of a lookahead or of a function's body: the `planner` plans it, and the `executor` runs
            the plan
"""
