"""Reads tokens: token sets, other tools' token files, and their tokenizers."""
