"""Mirrors a sweep folder to Weights & Biases."""
