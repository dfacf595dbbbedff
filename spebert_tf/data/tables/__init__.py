"""Bytes to rows and back: CSV, xlsx, JSON and Parquet. It knows nothing of labels."""
