"""The array functions, in the same families as the op catalogue."""
