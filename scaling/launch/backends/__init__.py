"""Where workers run: on SLURM, or on this machine."""
