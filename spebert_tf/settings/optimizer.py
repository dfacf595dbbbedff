"""The optimiser's constants. A run stores them, and resumes with those that it stored."""

from typing import NamedTuple


class OptimizerSettings(NamedTuple):
    weight_decay: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-6
    max_gradient_norm: float = 1.0
    # False is BERT's own optimiser. Its step number t is larger by about
    # (1 - 0.9^t) / sqrt(1 - 0.999^t): 3.2 at step 100, 1.6 at 500 and 1.03 at 3,000.
    bias_correction: bool = True
