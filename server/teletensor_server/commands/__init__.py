"""The subcommands of `teletensor`. Each has `add_flags(parser)` and `run(args)`.

A module's docstring is the start of its `--help`, and its `EPILOG` the end.
"""
