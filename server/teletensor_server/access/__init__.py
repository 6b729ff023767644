"""Who may call, and what each user may hold."""
