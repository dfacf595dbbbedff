"""Encoders, part pooling, fusion, heads and their losses."""
