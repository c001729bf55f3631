"""Scores a run's weights, when it ends or long after."""
