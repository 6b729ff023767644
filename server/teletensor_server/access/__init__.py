"""Who may call, and what each user may hold.

`gate` checks a call's token against the `token_file`. `users` counts what each holds against the
`limits`.
"""
