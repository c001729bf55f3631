"""How real runs stray from a law. Planning uses it, so it needs only numpy."""
