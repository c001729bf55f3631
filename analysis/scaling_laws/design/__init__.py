"""Whether runs identify a law, and which runs to add. Planning uses it, so it needs only numpy."""
