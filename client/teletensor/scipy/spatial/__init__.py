"""`scipy.spatial`, of which `distance` runs on the server."""

from teletensor.scipy import _serving
from teletensor.scipy.spatial import distance as distance

_serving.Module(globals())
