"""NumPy on embeddings: linear heads, folds and calibration."""
