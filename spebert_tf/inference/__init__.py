"""Running a model over batches; loading, predicting and exporting."""
