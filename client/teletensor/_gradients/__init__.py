"""Gradients: the tape, the backward pass, `grad`, custom gradients, and a rule for each op."""

# The rules are written with tapes and the registry, and add themselves to it.
from teletensor._gradients import rules  # noqa: F401
