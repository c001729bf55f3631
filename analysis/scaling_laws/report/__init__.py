"""The report: one self-contained page, and its figures and constants as files."""
