"""Tables as text. pyarrow splits the rows into `cells`, and converts those.

`layout` and `delimiters` work out from the first lines where the table is. `text` then cuts it
into chunks of rows, which `reading` turns into `columns` of `numbers`, dates or categories.
`edges` finds first and last rows that may not be data.
"""

from teletensor_server.storage.formats.csv.reading import read
from teletensor_server.storage.formats.csv.writing import write

__all__ = ["read", "write"]
