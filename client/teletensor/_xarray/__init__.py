"""xarray on handles. Nothing here imports xarray until it is in use.

`labelled` takes a Dataset apart for the server, and puts it together. `accessor` is `.tt`, for what
xarray has no hook for: `fitting` and `interpolating`.
"""
