"""Errors, atomic writes, cache folders and progress."""
