"""Fits any declared law: scipy finds its constants, and a batched refit gives their draws."""
