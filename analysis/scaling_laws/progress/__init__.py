"""Where a run in progress will end, from its curve so far and the curves of finished runs."""
