"""What computes the ops: a back end is a list of devices, each with a library's arrays.

`choosing` picks one from the flags, and `moving` takes values between devices. There are three
kinds of device, each built on the last:

`device`     holds NumPy's arrays
`resident`   holds another library's: `on_torch` and `on_jax`, which share the `standard` kernels
`spread`     holds them on other machines: `cluster`

`view_plans` is for the libraries that have no strides.
"""
