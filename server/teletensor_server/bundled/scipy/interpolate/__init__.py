"""The ops of `scipy.interpolate`.

An interpolator is no object here: its client holds its arrays. `fits` makes those, and each op in
`methods` takes them as a `state`, from which `states` builds SciPy's object for one call.
"""

from teletensor_server.bundled.scipy.interpolate import fits, methods

OPS = {**fits.OPS, **methods.OPS}
