"""Texts to tokens, sentence parts and clauses."""
