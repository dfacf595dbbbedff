"""The steps that the frozen recipe and the fine-tuning one share."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from spebert_tf.learning.folds import Fold
from spebert_tf.learning.learner import Learner
from spebert_tf.learning.linear import Linear
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.recipes.automatic import continuing
from spebert_tf.recipes.automatic.candidates import Candidate
from spebert_tf.recipes.automatic.choices import Choices
from spebert_tf.recipes.automatic.heads import Heads
from spebert_tf.recipes.automatic.planning import HEAD
from spebert_tf.recipes.automatic.rows import Rows
from spebert_tf.recipes.automatic.vectors import Vectors
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.trust import acceptance


def rows_and_folds(plan: Plan[TrainSettings], choices: Choices) -> tuple[Rows, list[Fold]]:
    """The folds are those that will be trained and scored."""
    rows = Rows.of(
        plan.datasets[HEAD],
        given_weights=plan.row_weights,
        balanced=plan.settings.class_weight == "balanced",
        pin_stock_answers=choices.pins_stock_answers,
    )
    folds = rows.folds(
        num_folds=choices.num_folds, dev_share=choices.dev_share, seed=plan.settings.data_seed
    )
    if folds[0].split == "train":
        rows.warn_of_pinned()
    return rows, folds[: choices.scored_folds]


def asked_metric(plan: Plan[TrainSettings]) -> str | None:
    """The score to choose by, if a flag names one."""
    asked = plan.config.settings["metric"] or plan.config.settings["positive_label"]
    return plan.settings.metric if asked else None


def heads_for(
    plan: Plan[TrainSettings], spec: ModelSpec, rows: Rows, frozen: Vectors, *, sample: np.ndarray
) -> Heads:
    (head,) = spec.heads
    ordinal = Choices.of(plan.config).ordinal
    learner = Learner.for_gold(head.target, rows.gold["train"], ordinal=ordinal)
    return Heads(head, learner, rows, sample, frozen, continuing.kept_head(plan.encoder, spec))


def finished_model(
    encoder: StoredModel,
    chosen: Candidate,
    fitted: Sequence[Linear],
    *,
    heads: Heads,
    vectors: Vectors,
    folds: Sequence[Fold],
    trained: np.ndarray,
) -> StoredModel:
    """The chosen encoder, with one calibrated head and its held-out figures.

    Args:
        fitted: the heads to merge, which were fitted on the rows `trained`.
        vectors: this encoder's embeddings.
    """
    weights = dict(encoder.weights)
    if chosen.calibration:
        merged = heads.learner.to_own_scale(chosen.calibration.merged(fitted))
        weights[f"heads.{HEAD}.weight"] = merged.weights.astype(np.float32)
        weights[f"heads.{HEAD}.bias"] = merged.bias.astype(np.float32)
    held_out = acceptance.summarise(chosen.head.target, chosen.gold, chosen.outputs)
    head = dataclasses.replace(chosen.head, held_out=held_out)
    spec = dataclasses.replace(encoder.spec, heads=(head,))
    return dataclasses.replace(encoder, spec=spec, weights=weights)
