"""What a run takes of given hardware: its placement, its memory and its time."""
