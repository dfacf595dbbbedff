"""Encoder presets, and finding an encoder's files. No TensorFlow."""
