"""For editors and type checkers, the names and signatures are NumPy's."""

from numpy import *  # noqa: F403
