"""What `train` and `distill` do, and the steps that they share with the papers."""
