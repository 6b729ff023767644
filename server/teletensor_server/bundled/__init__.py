"""The packs that come with the server. Entry points in pyproject.toml load them, as any other."""
