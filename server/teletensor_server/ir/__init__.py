"""What a batch and a function's body both decode to. It knows no back end.

`records` decodes a batch, and `bodies` a function. Both give the instructions of a `program`, whose
operands may be `windows`. Each instruction has one of the `steps` that a device has prepared.
"""
