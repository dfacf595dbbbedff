"""Moved."""

from spebert_tf.data.tables.cells import name_key

__all__ = ["name_key"]
