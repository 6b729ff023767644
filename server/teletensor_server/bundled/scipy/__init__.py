"""SciPy's functions as ops, with a pack for each of its modules. `table` makes the ops."""
