"""The model as an ONNX graph, written node by node from its weights."""
