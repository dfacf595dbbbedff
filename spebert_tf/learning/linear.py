"""Linear heads, fitted to embeddings and calibrated on held-out rows.

Shapes: N rows, F features, U units of output, H heads. Numbers are fitted as z-scores.
Each kind of answer has a loss whose gradient by the logits is `outputs - targets`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special
import threadpoolctl

from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.number import Number

_THREAD_POOLS = threadpoolctl.ThreadpoolController()


class Linear(NamedTuple):
    weights: np.ndarray  # [U, F]
    bias: np.ndarray  # [U]

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weights.T + self.bias, np.float32)


class Link(NamedTuple):
    """How a kind of answer is predicted from logits."""

    outputs: Callable[[np.ndarray], np.ndarray]  # [N, U] -> [N, U]
    losses: Callable[[np.ndarray, np.ndarray], np.ndarray]  # Logits and targets, [N, U] -> [N].
    targets: Callable[[np.ndarray, int], np.ndarray]  # Gold and U -> [N, U].
    constant: Callable[[np.ndarray], np.ndarray]  # The targets' means -> the logits that give them.
    penalty: float  # On the squared weights, for features of total variance 1.
    coupled: bool = False  # The units compete, so calibration treats them alike.


LINKS: dict[type[Target], Link] = {
    Label: Link(
        lambda logits: scipy.special.softmax(logits, axis=1),
        lambda logits, targets: -(targets * scipy.special.log_softmax(logits, axis=1)).sum(axis=1),
        lambda gold, units: (gold[:, None] == np.arange(units)).astype(np.float32),
        lambda shares: np.log(shares) - np.log(shares).mean(),
        penalty=0.07,
        coupled=True,
    ),
    LabelSet: Link(
        scipy.special.expit,
        lambda logits, targets: (np.logaddexp(0, logits) - targets * logits).sum(axis=1),
        lambda gold, units: gold,
        scipy.special.logit,
        penalty=0.15,
    ),
    Number: Link(
        lambda logits: logits,
        lambda logits, targets: np.square(logits - targets)[:, 0] / 2,
        lambda gold, units: gold[:, None],
        np.zeros_like,
        penalty=2.0,
    ),
}


def prior_logits(link: Link, targets: np.ndarray) -> np.ndarray:
    """The best answer that ignores the text. A label without rows counts half a row."""
    return link.constant((np.abs(targets).sum(axis=0) + 0.5) / (len(targets) + 1))


def _minimize(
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
    link: Link, features: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
) -> Linear:
    """Logistic or ridge regression. scikit-learn's has no unit for a class without rows."""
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
    start[:, -1] = prior_logits(link, targets) / 0.3

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape)
        logits, moved = inputs @ weights.T.astype(np.float32), weights - start
        errors = (link.outputs(logits) - targets) * row_weights[:, None]
        loss = link.losses(logits, targets).astype(float) @ row_weights
        gradient = errors.T @ inputs + link.penalty * moved
        return loss + link.penalty / 2 * np.square(moved).sum(), gradient.ravel()

    fitted = _minimize(loss_and_gradient, start.ravel()).reshape(start.shape)
    weights = fitted[:, :-1] / spread
    return Linear(weights, 0.3 * fitted[:, -1] - weights @ mean)


def fit_ordinal(features: np.ndarray, targets: np.ndarray, row_weights: np.ndarray) -> Linear:
    """For classes in order, such as ratings: a regression on their rank, and classes from that.

    It fits one direction in place of one for each class, so every row informs every class.
    """
    ranks = targets @ np.arange(targets.shape[1], dtype=np.float32)
    z_scores = (ranks - ranks.mean()) / max(ranks.std(), 1e-6)
    line = fit_linear(LINKS[Number], features, z_scores[:, None], row_weights)
    link = LINKS[Label]._replace(penalty=1.0)
    classes = fit_linear(link, line.logits(features), targets, row_weights)
    return Linear(classes.weights @ line.weights, classes.weights @ line.bias + classes.bias)


class Calibration(NamedTuple):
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


def calibrate(
    link: Link, by_head: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
) -> Calibration:
    """Fits held-out logits, [H, N, U]. On few rows, priors keep it near the heads' mean.

    Classes that compete share one scale for each head, and shift along their frequencies. Other
    units each shift freely, and depart a little from the shared scale.
    """
    heads, _, units = by_head.shape
    shifts = 0.5 * prior_logits(link, targets)[None] if link.coupled else 2 * np.eye(units)
    shifts = shifts * targets.any(axis=0)  # Rows say nothing of a label that none of them has.
    own_spread = 0.0 if link.coupled else 0.3

    def unpack(flat: np.ndarray) -> Calibration:
        shared, own, along = np.split(flat, [heads, heads + heads * units])
        log_scales = shared[:, None] + own_spread * own.reshape(heads, units)
        return Calibration(np.exp(np.minimum(log_scales, 5)) / heads, along @ shifts)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        calibration = unpack(flat)
        logits = calibration.logits(by_head)
        errors = (link.outputs(logits) - targets) * row_weights[:, None]
        by_scale = np.einsum("hnu,nu->hu", by_head, errors) * calibration.scales
        parts = [by_scale.sum(axis=1), own_spread * by_scale.ravel(), shifts @ errors.sum(axis=0)]
        loss = link.losses(logits, targets) @ row_weights + flat @ flat / 2
        return float(loss), np.concatenate(parts) + flat

    return unpack(_minimize(loss_and_gradient, np.zeros(heads + heads * units + len(shifts))))


def calibrate_on_trial(
    link: Link, by_head: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
) -> Calibration:
    """As `calibrate`, but the last head gets no weight unless it clearly lowers the loss."""
    with_it = calibrate(link, by_head, targets, row_weights)
    scales, shift = calibrate(link, by_head[:-1], targets, row_weights)
    without = Calibration(np.pad(scales, [(0, 1), (0, 0)]), shift)
    losses = [link.losses(c.logits(by_head), targets) * row_weights for c in (with_it, without)]
    return with_it if clearly_lower(*losses) else without


def clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """By more than a standard error, on the same rows."""
    lead = others - losses
    return bool(lead.mean() > lead.std() / np.sqrt(len(lead)))
