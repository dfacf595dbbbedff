"""The arithmetic of linear heads: their weights, and the scales that calibrate them.

Shapes: N rows, F features, U units of output, H heads. Numbers are fitted as z-scores.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
import threadpoolctl

from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number

_THREAD_POOLS = threadpoolctl.ThreadpoolController()


class Linear(NamedTuple):
    weights: np.ndarray  # [U, F]
    bias: np.ndarray  # [U]

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weights.T + self.bias, np.float32)


def minimize(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray
) -> np.ndarray:
    options = {"maxiter": 80, "ftol": 1e-6}
    # NumPy and SciPy each bring a pool of threads, and the two fight over the cores.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        best = scipy.optimize.minimize(
            function, start, jac=True, method="L-BFGS-B", options=options
        )
    return np.asarray(best.x)


def fit_linear(
    question: Question,
    features: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    *,
    penalty: float | None = None,
) -> Linear:
    """Logistic or ridge regression. scikit-learn's has no unit for a class without rows."""
    strength = question.penalty if penalty is None else penalty
    # The bias is the weight of a last, constant feature, which is about as large as the others.
    constant = np.full((len(targets), 1), 0.3, np.float32)
    if scipy.sparse.issparse(features):  # Its rows have length 1. Centring would fill it.
        mean, spread = np.zeros(features.shape[1]), 1.0
        inputs = scipy.sparse.hstack([features, constant], format="csr")
    else:
        mean = features.mean(axis=0)
        spread = max(float(np.sqrt(features.var(axis=0).sum())), 1e-6)
        inputs = np.hstack([(features - mean) / spread, constant])
    start = np.zeros((targets.shape[1], inputs.shape[1]))
    start[:, -1] = question.prior_logits(targets) / 0.3

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape)
        logits, moved = inputs @ weights.T.astype(np.float32), weights - start
        errors = (question.activated(logits) - targets) * row_weights[:, None]
        loss = question.losses(logits, targets).astype(float) @ row_weights
        gradient = errors.T @ inputs + strength * moved
        return loss + strength / 2 * np.square(moved).sum(), gradient.ravel()

    fitted = minimize(loss_and_gradient, start.ravel()).reshape(start.shape)
    weights = fitted[:, :-1] / spread
    return Linear(weights, 0.3 * fitted[:, -1] - weights @ mean)


def fit_ordinal(features: np.ndarray, targets: np.ndarray, row_weights: np.ndarray) -> Linear:
    """For classes in order, such as ratings: a regression on their rank, and classes from that.

    It fits one direction in place of one for each class, so every row informs every class.
    """
    ranks = targets @ np.arange(targets.shape[1], dtype=np.float32)
    z_scores = (ranks - ranks.mean()) / max(ranks.std(), 1e-6)
    line = fit_linear(Number(), features, z_scores[:, None], row_weights)
    classes = fit_linear(Label(), line.logits(features), targets, row_weights, penalty=1.0)
    return Linear(classes.weights @ line.weights, classes.weights @ line.bias + classes.bias)


class Scaling(NamedTuple):
    """A weighted sum of several heads' logits. With one head and no shift it is a temperature."""

    scales: np.ndarray  # [H, U]
    shift: np.ndarray  # [U]

    def logits(self, by_head: np.ndarray) -> np.ndarray:
        """[H, N, U] -> [N, U]."""
        return np.asarray(np.einsum("hnu,hu->nu", by_head, self.scales) + self.shift)

    def merged(self, heads: Sequence[Linear]) -> Linear:
        """The one head that gives the calibrated logits."""
        weights, biases = map(np.stack, zip(*heads, strict=True))
        return Linear(
            np.einsum("huf,hu->uf", weights, self.scales),
            (biases * self.scales).sum(axis=0) + self.shift,
        )


class Prior(NamedTuple):
    """How far a `Scaling` is expected to be from the heads' mean, as standard deviations."""

    scale: float  # Of the logarithm of each head's scale.
    unit_scale: float  # Of each unit's departure from that.
    shifts: np.ndarray  # [directions, U]

    @classmethod
    def usual(cls, question: Question, targets: np.ndarray) -> "Prior":
        """Labels that compete share a scale, and shift along their frequencies. Others are free."""
        known = targets.any(axis=0)  # Rows say nothing of a label that none of them has.
        if question.exclusive:
            return cls(1.0, 0.0, 0.5 * question.prior_logits(targets)[None] * known)
        return cls(1.0, 0.3, 2 * np.eye(targets.shape[1]) * known)


def fit_scaling(
    question: Question,
    by_head: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    prior: Prior,
) -> Scaling:
    """The likeliest one, for held-out logits, [H, N, U]."""
    heads, _, units = by_head.shape

    def unpack(flat: np.ndarray) -> Scaling:
        shared, own, along = np.split(flat, [heads, heads + heads * units])
        log_scales = prior.scale * shared[:, None] + prior.unit_scale * own.reshape(heads, units)
        return Scaling(np.exp(np.minimum(log_scales, 5)) / heads, along @ prior.shifts)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scaling = unpack(flat)
        logits = scaling.logits(by_head)
        errors = (question.activated(logits) - targets) * row_weights[:, None]
        by_scale = np.einsum("hnu,nu->hu", by_head, errors) * scaling.scales
        parts = [
            prior.scale * by_scale.sum(axis=1),
            prior.unit_scale * by_scale.ravel(),
            prior.shifts @ errors.sum(axis=0),
        ]
        loss = question.losses(logits, targets) @ row_weights + flat @ flat / 2
        return float(loss), np.concatenate(parts) + flat

    return unpack(minimize(loss_and_gradient, np.zeros(heads + heads * units + len(prior.shifts))))


def clearly_lower(losses: np.ndarray, others: np.ndarray, errors: float = 1.0) -> bool:
    """By more than so many standard errors, on the same rows."""
    lead = others - losses
    return bool(lead.mean() > errors * lead.std() / np.sqrt(len(lead)))
