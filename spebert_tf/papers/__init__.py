"""The two papers' recipes, and the experiments that fill their tables."""
