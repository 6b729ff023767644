"""Devices by name, and those that run in the client: custom and parallel ones."""
