"""`spebert distill`: a student without attention learns a trained model's outputs."""
