"""What computes the ops: a `backend` is a server's devices, each with a library's arrays.

`choosing` picks one from the flags, and `moving` takes values between devices. There are three
kinds of device, each built on the last:

`device`     holds NumPy's arrays, and computes with `on_numpy`
`resident`   holds another library's: `on_torch` and `on_jax`, which share the `standard` kernels
`spread`     holds them elsewhere: on a `cluster`, or `out_of_core`, with `chunked` and `sources`

`view_plans` is for the libraries that have no strides.
"""
