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
from spebert_tf.trust import familiarity, held_out
from spebert_tf.trust.acceptance import Evidence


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
) -> tuple[StoredModel, Evidence]:
    """The chosen encoder, with one calibrated head and its held-out figures; and those rows.

    Args:
        fitted: the heads to merge, which were fitted on the rows `trained`.
        vectors: this encoder's embeddings.
    """
    weights = dict(encoder.weights)
    if chosen.calibration:
        merged = heads.learner.to_own_scale(chosen.calibration.merged(fitted))
        weights[f"heads.{HEAD}.weight"] = merged.weights.astype(np.float32)
        weights[f"heads.{HEAD}.bias"] = merged.bias.astype(np.float32)
    cosines = _held_out_cosines(chosen, heads, folds)
    references = None
    if cosines is not None:
        references = _references(heads, vectors.of("train", heads.sampled(trained)), trained)
    head = held_out.trained(
        chosen.head,
        chosen.gold,
        chosen.outputs,
        groups=np.concatenate([heads.rows.groups[fold.split][fold.held] for fold in folds]),
        cosines=cosines,
        source="dev" if folds[0].name == "train" else "folds",
    )
    spec = dataclasses.replace(encoder.spec, heads=(head,))
    model = dataclasses.replace(encoder, spec=spec, weights=weights, references=references)
    return model, Evidence.of(head, chosen.outputs, cosines)


def _held_out_cosines(chosen: Candidate, heads: Heads, folds: Sequence[Fold]) -> np.ndarray | None:
    """Of each held-out row to the nearest reference of its own fold, if the folds have vectors."""
    cosines = []
    for fold, (_, held, trained) in zip(folds, chosen.results, strict=True):
        if held is None or trained is None:
            return None
        cosines.append(familiarity.nearest_cosines(held, _references(heads, trained, fold.trained)))
    return np.concatenate(cosines)


def _references(heads: Heads, vectors: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """`vectors` are those of `heads.sampled(trained)`. Copies of a text count once."""
    rows = heads.sampled(trained)
    own = held_out.one_of_each(heads.rows.groups["train"][rows])
    strata = heads.spec.target.strata(heads.rows.gold["train"][rows[own]])
    return familiarity.references(vectors[own], strata)
