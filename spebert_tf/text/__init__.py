"""Texts to token ids and offsets, and sentence parts aligned with those tokens."""
