"""Leaves a classifier on the server that TELETENSOR_ADDRESS names, for any language to call.

examples/call_function.js calls it, and docs/calling.md does so with grpcurl.
"""

import numpy as np

import teletensor as tt

with tt.connect(name="flowers") as ctx:
    centres = tt.asarray(np.float32([[1.5, 0.25], [4.25, 1.25], [5.5, 2.0]]))

    @tt.function
    def classify(petals):
        distances = ((petals[:, None] - centres) ** 2).sum(axis=2)
        return {"species": distances.argmin(axis=1), "distance": distances.min(axis=1)}

    ctx.register_function(classify.trace(tt.TensorSpec((None, 2), tt.float32)))
