"""Invalid requests of every kind, and a driver that sends them."""
