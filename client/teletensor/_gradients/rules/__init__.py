"""The gradient rules, by family of ops. Importing a family adds its rules to the registry.

The modules whose names start with an underscore have what the families share.
"""

from teletensor._gradients.rules import (  # noqa: F401
    control,
    creation,
    decompositions,
    determinants,
    einsum,
    elementwise,
    fourier,
    histograms,
    linear_algebra,
    manipulation,
    neural,
    norms,
    outputs,
    packs,
    polynomials,
    quantiles,
    random,
    rearranging,
    running,
    scipy_linalg,
    scipy_ndimage,
    selection,
    signal,
    solvers,
    sorting,
    special,
    statistical,
    ufunc_methods,
    updates,
)
