"""A model in each of its forms: the hub's files, the stored folder, Keras and ONNX."""
