"""`TensorHandle`, and what it does by itself: operators, indexing, views, updates and reading."""

# They install the methods that `handle` declares.
from teletensor._handles import conversions, indexing, operators  # noqa: F401
