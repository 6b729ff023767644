"""Runs batches and functions, on threads that users share and in memory that is counted."""
