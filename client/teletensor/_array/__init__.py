"""Functions on arrays, in one module for each family.

Each is written once, with NumPy's signature, and serves both `tt.f` and `np.f(handle)`. Where the
Array API asks for something else, the one that `np.f` reaches is called `numpy_f`.
"""
