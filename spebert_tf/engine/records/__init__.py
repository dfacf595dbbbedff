"""Examples and their parts to TFRecords, and TFRecords to batches."""
