"""The ops of `scipy.sparse`, and in `linalg` those of its solvers.

`operands` checks what a client has sent and makes SciPy's objects of it. `methods` and `building`
are the tables, and `products` multiplies by a dense array without leaving the worker.
"""

import warnings

import scipy.sparse

from teletensor_server.bundled.scipy.sparse import building, methods, products

# They are advice for the client's user, and would only fill the operator's log.
warnings.filterwarnings("ignore", category=scipy.sparse.SparseEfficiencyWarning)

OPS = {**methods.OPS, **building.OPS, **products.OPS}
