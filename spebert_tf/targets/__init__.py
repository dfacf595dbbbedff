"""The kinds of answer. Each reads a cell, decodes a model's output and scores it."""
