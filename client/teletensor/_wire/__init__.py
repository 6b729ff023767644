"""The connection to a server. Nothing here knows about handles."""
