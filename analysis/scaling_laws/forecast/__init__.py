"""The forecast: the loss of runs larger than any that were fitted, with intervals."""
