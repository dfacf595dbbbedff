"""Opens a user's file as a table of texts."""

from spebert_tf.tables.table import open_table

__all__ = ["open_table"]
