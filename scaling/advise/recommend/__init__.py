"""From a budget to a run that can be trained: its shape, settings, GPUs and sweep file."""
