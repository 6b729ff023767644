"""The subcommands of `teletensor`. Each has `add_flags(parser)` and `run(args)`."""
