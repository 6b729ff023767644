"""Connecting, and all that belongs to a context: its attachment, names and operations."""
