"""The handle, and what makes it behave like an ndarray."""
