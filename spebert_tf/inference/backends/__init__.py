"""What runs a model's arithmetic for a Predictor."""
