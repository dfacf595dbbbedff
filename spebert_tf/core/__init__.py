"""Errors, settings, atomic writes and cache folders. No TensorFlow."""
