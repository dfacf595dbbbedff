"""The optimiser, the training loop, checkpoints, metrics, summaries and recipes."""
