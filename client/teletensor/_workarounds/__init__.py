"""The only code that treats a caller differently for who it is.

Each case is a library or a tool that has no hook to tell it what a handle needs. Without the case
it would lose a write, give a wrong answer or hang. One goes when its library gains such a hook.
"""
