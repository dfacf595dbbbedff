"""Stored weights to an ONNX graph, for the export and for the ONNX back end alike."""
