"""Turns elementwise formulas into machine code that gives NumPy's bits. It knows no planner.

`forms` says how the processor computes an op, if it can match NumPy. A `source` describes a loop
over such ops, `codegen` writes that as LLVM IR, and `jit` makes a function of it. `cache` decides
when that is worth doing, and does it on a thread of its own.

Nothing that a client wrote gets this far: a source holds only ops from the table of forms, dtypes
and counts. Lengths, strides, addresses and scalars are the function's arguments.
"""
