"""Benchmark scores, forecast from the loss."""
