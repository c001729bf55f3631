"""A plan on given hardware: where each trunk runs, and what it costs."""
