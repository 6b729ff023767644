"""Functions: recording them, storing them and tracing Python into them."""
