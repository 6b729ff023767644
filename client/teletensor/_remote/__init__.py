"""The target that runs ops on a server: an attachment, and the one encoder of its ops."""
