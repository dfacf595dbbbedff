"""The encoder, its weights, part pooling, fusion, heads and the model folder."""
