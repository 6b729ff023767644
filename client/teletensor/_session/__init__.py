"""`connect` and the default context; `Context`, with its names, functions and operations."""
