"""The transformer that all families share, and BERT's padded reference over the same weights."""
