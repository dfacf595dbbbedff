"""A trained model as a SavedModel or an ONNX graph."""
