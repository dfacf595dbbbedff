"""Files to examples: the table reader, the task table and downloads. No TensorFlow."""
