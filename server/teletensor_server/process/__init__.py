"""The server as a process: its settings, start and stop, logs and metrics.

`daemon` starts and stops it, and has `garbage` collected. Its `settings` are spelt in `units`, with
defaults from the `machine` and a `home` folder. `logs` go through `escaping`, and `monitoring`
serves the `metrics`.
"""
