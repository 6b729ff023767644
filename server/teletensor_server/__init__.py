"""The teletensor server. Its public interface is the `teletensor` command and the RPCs."""

# The distribution's. Asking `importlib.metadata` would slow the start of every server.
__version__ = "0.1.0"
