"""The server as a process: its settings, start and stop, logs and metrics."""
