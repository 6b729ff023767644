"""Gradients: the tape, the backward pass, and a rule for each op."""
