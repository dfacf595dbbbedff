"""Text to sentence parts: parsers, rules and the parse cache. No TensorFlow."""
