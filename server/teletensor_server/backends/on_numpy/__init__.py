"""The NumPy back end.

`steps` prepares an op with one of the `kernels`, and reserves its `scratch` space. `quick` serves
small arrays of any lengths with no such preparation. `fusion` merges ops, as its `options` allow,
and the `compiler` turns their loops into machine code. A large op that does not fuse may have a
`threaded` kernel.
"""
