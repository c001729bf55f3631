"""The compute-optimal size and tokens for a budget."""
