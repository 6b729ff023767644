"""Runs the functions that TensorFlow exports, and its ops by their names."""
