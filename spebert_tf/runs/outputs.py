"""A head's outputs on some rows, and their scores."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.base import Scores


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Each array has one entry for each row."""

    head: HeadSpec
    ids: np.ndarray
    targets: np.ndarray
    outputs: np.ndarray  # Probabilities or scores; for matching pairs, ranks.
    losses: np.ndarray
    gates: np.ndarray
    folds: np.ndarray  # From 1, or 0 outside cross-validation.
    vectors: np.ndarray | None = None  # The embeddings, where they are needed. Never stored.

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f.name: getattr(self, f.name)
            for f in dataclasses.fields(self)
            if f.name not in ("head", "vectors")
        }

    @classmethod
    def joined(cls, parts: Sequence["Evaluation"]) -> "Evaluation":
        arrays = [part.arrays() for part in parts]
        return cls(
            parts[0].head, **{key: np.concatenate([a[key] for a in arrays]) for key in arrays[0]}
        )

    @functools.cached_property
    def predicted(self) -> np.ndarray:
        return self.head.target.decode(self.outputs)

    @functools.cached_property
    def scores(self) -> Scores:
        scores = self.head.target.score_outputs(self.targets, self.outputs)
        return {"examples": len(self.ids), "loss": float(self.losses.mean()), **scores}

    @property
    def main_score(self) -> float:
        return float(self.scores[self.head.target.metrics[0]])
