"""Settings to a checked plan. What can be refused without TensorFlow is refused here."""
