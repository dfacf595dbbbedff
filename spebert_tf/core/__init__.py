"""Errors, files, the cache, processes, progress and settings."""
