"""HTTP over a Predictor, in the API of Hugging Face's text-embeddings-inference."""
