"""NumPy, whole, with its arrays on the server.

>>> import teletensor.numpy as np
>>> print(np.linspace(0, 1, 3) ** 2)
[0.   0.25 1.  ]
"""

from teletensor._numpy import modules as _modules

_modules.install(__name__)
