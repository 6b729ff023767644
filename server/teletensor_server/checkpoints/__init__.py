"""Named contexts on disk. docs/surviving.md describes the format."""
