"""Clusters the cells of a sparse count matrix. Only the clusters' sizes come back.

Run it with the path of an .npz, .mtx or .h5ad file on the server, or with none for made-up counts.
"""

import sys

import numpy as np

import teletensor as tt
from teletensor.scipy import sparse

if len(sys.argv) > 1:
    found = tt.load(sys.argv[1])
    counts = (found["X"] if isinstance(found, dict) else found).tocsr()
else:
    rng = tt.random.default_rng(0)
    rates = rng.random((8, 400)) ** 8 * 4  # of eight kinds of cell
    counts = sparse.csr_array(rng.poisson(rates[tt.arange(2000) % 8]))

totals = np.maximum(np.ravel(counts.sum(axis=1)), 1)
logged = (sparse.diags_array(1e4 / totals) @ counts).log1p()
u, s, _ = sparse.linalg.svds(logged, k=50, random_state=0)
embedding = u * s
distances, neighbours = tt.nearest_neighbors(embedding, k=15)
_, labels, _ = tt.kmeans(embedding, 8, n_init=4)

print("cells in each cluster:", np.bincount(labels).tolist())
print(f"neighbours in the same cluster: {(labels[neighbours] == labels[:, None]).mean():.1%}")
