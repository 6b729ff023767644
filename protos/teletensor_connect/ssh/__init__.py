"""Reaches a user's personal server on another machine, through the system's ssh.

    gRPC -> local socket -> `tunnel` -> ssh ... sshd -> `teletensor tunnel` -> the server's socket

The bytes go through ssh's standard input and output, so sshd need not allow forwarding.
"""
