"""The result files of a `train` run."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.data import duplicates
from spebert_tf.data.examples import Dataset
from spebert_tf.learning import thresholds
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.probe import Probe
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.recipes.automatic import explaining
from spebert_tf.recipes.automatic.candidates import Candidate
from spebert_tf.recipes.automatic.choices import Choices
from spebert_tf.recipes.automatic.heads import Heads
from spebert_tf.recipes.automatic.rows import Rows
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.reports.report import Report
from spebert_tf.runs import results
from spebert_tf.runs.folder import REPORT_FILE, SUSPECTS_FILE, RunFolder
from spebert_tf.runs.outputs import Evaluation
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.trust import familiarity, suspects
from spebert_tf.trust.acceptance import Evidence
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)
_TITLES = {"cv": "cross-validation", "dev": "the dev rows", "test": "the test file"}
_MOST_PROBED_ROWS = 20_000
_Source = tuple[str, np.ndarray]  # A split, and rows of it.


class Outcome(NamedTuple):
    model: StoredModel  # The saved one.
    held_out: Evidence
    chosen: Candidate
    tried: Sequence[Candidate]
    folds: Sequence[Fold]
    heads: Heads  # Its frozen embeddings give the learning curve.


def score_and_report(
    plan: Plan[TrainSettings],
    outcome: Outcome,
    evaluate: Callable[[str, np.ndarray], Evaluation],
    *,
    folder: RunFolder,
    step: int,
) -> tuple[dict[str, Any], tuple[str, Evaluation]]:
    """Returns the metrics, and the held-out rows' name and evaluation.

    `evaluate` scores the saved model on rows of a split.
    """
    model, held_evidence, chosen, tried, folds, heads = outcome
    head = model.spec.heads[0]
    rows, metric, choices = heads.rows, str(plan.settings.metric), Choices.of(plan.config)
    held = folds[0].split, np.concatenate([fold.held for fold in folds])
    files = {name: rows.labelled(name) for name in rows.gold if name not in ("train", held[0])}
    sources = {name: (name, own) for name, own in files.items() if len(own)}
    held_name = "cv" if choices.num_folds > 1 or "dev" in sources else "dev"
    held_out = evaluation(head, rows, held, chosen.outputs, chosen.losses)
    if held_name == "cv":
        numbers = np.repeat(np.arange(len(folds)) + 1, [len(fold.held) for fold in folds])
        held_out = dataclasses.replace(held_out, folds=numbers)
    evaluations = {held_name: held_out} | {name: evaluate(*own) for name, own in sources.items()}
    assessments = {
        name: dataclasses.replace(
            _assessed(_TITLES[name], head, metric, rows, sources.get(name, held), each.outputs),
            evidence=_evidence(model, each) if name in sources else held_evidence,
            chose_thresholds=name not in sources,
        )
        for name, each in evaluations.items()
    }
    scores = {
        name: {"loss": evaluations[name].scores["loss"], **assessed.scores}
        for name, assessed in assessments.items()
    }
    if held_name == "cv":
        scores["cv"]["folds"] = len(folds)
    if not folder.writable:
        return scores, (held_name, held_out)

    for name, each in evaluations.items():
        results.write_examples(folder, name, [each])
    report = Report(
        rows.data.name,
        assessments=list(assessments.values()),
        candidates={c.name: (c.score(metric), c is chosen) for c in (*tried, chosen)},
        reasons=explaining.reasons(folder.path, model, assessments[held_name]),
        frozen=not plan.settings.fine_tune,
        **_repeats(rows.data),
    )
    # A frozen encoder's cosine has nothing to learn, so scored pairs get no learning curve.
    if chosen.calibration and (head.labels or not head.is_pair):
        every_row_held = len(folds) == choices.num_folds > 1
        report = _with_probe(report, heads, plan.settings.data_seed, every_row_held=every_row_held)
    if report.suspects is not None:
        suspects.write_suspects(folder.path / SUSPECTS_FILE, report.suspects)
    report.write(folder.path / REPORT_FILE)
    results.write_metrics(folder, scores, step)
    return scores, (held_name, held_out)


def evaluation(
    head: HeadSpec, rows: Rows, source: _Source, outputs: np.ndarray, losses: np.ndarray
) -> Evaluation:
    split, own = source
    ids = np.array([rows.data.splits[split].examples[row].id for row in own])
    no_gates, no_folds = np.full(len(own), np.nan), np.zeros(len(own), np.int64)
    return Evaluation(head, ids, rows.gold[split][own], outputs, losses, no_gates, no_folds)


def _evidence(model: StoredModel, scored: Evaluation) -> Evidence:
    cosines = None
    if model.references is not None and scored.vectors is not None:
        cosines = familiarity.nearest_cosines(scored.vectors, model.references)
    return Evidence.of(model.spec.heads[0], scored.outputs, cosines)


def _assessed(
    title: str, head: HeadSpec, metric: str, rows: Rows, source: _Source, outputs: np.ndarray
) -> Assessment:
    split, own = source
    examples = [rows.data.splits[split].examples[row] for row in own]
    return Assessment(
        title,
        head,
        metric,
        np.array([example.id for example in examples]),
        [example.texts for example in examples],
        rows.gold[split][own],
        outputs,
    )


def _repeats(data: Dataset) -> dict[str, Any]:
    train = data.splits["train"].examples
    conflicts = duplicates.conflicts(train) if data.target.labels else []
    if conflicts:
        _log.warning("%d texts repeat with different labels; see the report", len(conflicts))
    test = data.splits["test"].examples if "test" in data.splits else ()
    shared = duplicates.near_duplicates(train, test) if test else []
    if shared:
        _log.warning("%d test rows are training rows, or nearly; see the report", len(shared))
    return {"conflicts": conflicts, "shared": shared}


def _with_probe(report: Report, heads: Heads, seed: int, *, every_row_held: bool) -> Report:
    """Adds the learning curve, and the suspects."""
    rows, held = heads.rows, report.assessments[0]
    own = np.intersect1d(heads.sample, rows.sample(_MOST_PROBED_ROWS))
    probe = Probe(
        dataclasses.replace(heads.learner, ordinal=False),
        heads.features(heads.frozen, "train", own),
        rows.gold["train"][own],
        rows.fold_of(3, seed)[own],
    )
    scored, curve = ("train", own[probe.scored]), {}
    for share, size in probe.sizes().items():
        outputs, head = probe.outputs(share), held.head
        if isinstance(head.target, LabelSet):
            tuned = thresholds.for_label_set(probe.gold[probe.scored], outputs, held.metric)
            head = dataclasses.replace(head, thresholds=dict(zip(head.labels, tuned, strict=True)))
        probed = _assessed("", head, held.metric, rows, scored, outputs)
        curve[size] = head.target.score(probed.gold, probed.predicted)[held.metric]
    ranked = suspects.find_suspects(held if every_row_held else probed) if head.labels else None
    return dataclasses.replace(report, curve=curve, suspects=ranked)
