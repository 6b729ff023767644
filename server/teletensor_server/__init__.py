"""The teletensor server. Its public interface is the `teletensor` command and the RPCs."""
