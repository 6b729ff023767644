"""`teletensor.numpy`.

`modules` mirrors NumPy's modules a name at a time. `routing` decides where a call runs, and
`functions` has those that need more than that. `classes` has `ndarray` and the ufuncs, and
`drawing` the random numbers. `script` runs a program whose `numpy` is all this, and whose `scipy`
is `teletensor.scipy`.
"""
