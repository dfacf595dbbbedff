"""A Predictor that takes text, over a back end that runs the model."""
