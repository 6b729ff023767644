"""Tables of numbers as text. Python's csv module splits and joins the cells."""

from teletensor_server.formats.csv.reading import read
from teletensor_server.formats.csv.writing import write

__all__ = ["read", "write"]
