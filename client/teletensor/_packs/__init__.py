"""Calls to the ops of a server's packs. `calling` makes one."""
