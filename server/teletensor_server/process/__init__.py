"""The server as a process: its settings, start and stop, logs and metrics.

`daemon` starts and stops it, and has `garbage` collected. `settings` fills in its flags. It keeps
its state in a `state_folder`, and `personal` finds the one that ssh:// clients share. `logs` go
through `escaping`, and `monitoring` serves the `metrics`.
"""
