"""Tables of numbers as text. Python's csv module splits and joins the cells.

Before `reading` takes the rows from `text`, `layout` and `delimiters` work out where the table is
and how its `numbers` are spelt. `edges` finds first and last rows that may not be data.
"""

from teletensor_server.storage.formats.csv.reading import read
from teletensor_server.storage.formats.csv.writing import write

__all__ = ["read", "write"]
