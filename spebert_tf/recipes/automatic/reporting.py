"""The result files of a `train` run."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from spebert_tf.data import duplicates
from spebert_tf.data.examples import Dataset
from spebert_tf.learning import thresholds
from spebert_tf.learning.probe import Probe
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.modeling import storage
from spebert_tf.recipes.automatic.candidates import Candidate
from spebert_tf.recipes.automatic.planning import HEAD
from spebert_tf.recipes.automatic.rounds import Round, deal
from spebert_tf.recipes.automatic.tuner import Tuner
from spebert_tf.reports.report import Report
from spebert_tf.runs import results
from spebert_tf.runs.folder import REPORT_FILE, SUSPECTS_FILE, RunFolder
from spebert_tf.runs.outputs import Evaluation
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.training.devices import Devices
from spebert_tf.training.scoring import Scorer
from spebert_tf.trust import suspects
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)
_TITLES = {"cv": "cross-validation", "dev": "the dev rows", "test": "the test file"}


def score_and_report(
    chosen: Candidate,
    tried: Sequence[Candidate],
    rounds: Sequence[Round],
    *,
    folder: RunFolder,
    devices: Devices,
    step: int,
) -> dict[str, Any]:
    tuner = chosen.tuner
    data, metric = tuner.plan.datasets[HEAD], str(tuner.plan.settings.metric)
    held_split, held = rounds[0].split, np.concatenate([own.held for own in rounds])
    held_name = "cv" if len(rounds) > 1 else "dev"
    evaluations = {held_name: _held_out(chosen, rounds)}
    sources = {held_name: (held_split, held)}
    files = {k: f for k, f in tuner.records.items() if k not in ("train", held_name)}
    if labelled := {name: file for name, file in files.items() if len(file.labelled_rows)}:
        devices.wait_for_workers()  # The chief has then saved.
        saved = storage.load_model(folder.model)  # In float32, as it will be served.
        scorer = Scorer(saved, devices, tuner.scorer.summaries, tuner.plan.settings.eval_batch_size)
        for name, file in labelled.items():
            evaluations[name] = scorer.report(HEAD, file, file.labelled_rows, title=name, step=step)
            sources[name] = (name, file.labelled_rows)
    assessments = {
        name: _assessed(_TITLES[name], each.head, metric, data, sources[name], each.outputs)
        for name, each in evaluations.items()
    }
    scores = {
        name: {"loss": evaluations[name].scores["loss"], **assessed.scores}
        for name, assessed in assessments.items()
    }
    if held_name == "cv":
        scores["cv"]["folds"] = len(rounds)
    if not folder.writable:
        return scores

    tuner.scorer.summaries.evaluation(held_name, evaluations[held_name], step)
    for name, evaluation in evaluations.items():
        results.write_examples(folder, name, [evaluation])
    report = Report(
        data.name,
        assessments=list(assessments.values()),
        candidates={c.name: (c.score(metric), c is chosen) for c in (*tried, chosen)},
        **_repeats(data),
    )
    # A frozen encoder's cosine has nothing to learn, so scored pairs get no learning curve. For
    # labelled pairs the first model is the siamese one, whose frozen embeddings say the most.
    if tuner.link and (chosen.head.labels or not data.is_pair):
        report = _with_probe(report, tried[0].tuner, every_row_held=held_name == "cv")
    if report.suspects is not None:
        suspects.write_suspects(folder.path / SUSPECTS_FILE, report.suspects)
    report.write(folder.path / REPORT_FILE)
    results.write_metrics(folder, scores, step)
    return scores


def _held_out(chosen: Candidate, rounds: Sequence[Round]) -> Evaluation:
    held = np.concatenate([own.held for own in rounds])
    numbers = np.arange(1, len(rounds) + 1) if len(rounds) > 1 else [0]
    return Evaluation(
        chosen.tuner.head.spec,
        chosen.tuner.records[rounds[0].split].ids[held],
        chosen.gold,
        chosen.outputs,
        chosen.losses,
        np.full(len(held), np.nan),
        np.repeat(numbers, [len(own.held) for own in rounds]),
    )


def _assessed(
    title: str,
    head: HeadSpec,
    metric: str,
    data: Dataset,
    source: tuple[str, np.ndarray],
    outputs: np.ndarray,
) -> Assessment:
    examples = [data.splits[source[0]].examples[row] for row in source[1]]
    return Assessment(
        title,
        head,
        metric,
        np.array([example.id for example in examples]),
        [example.texts for example in examples],
        head.target.encode([example.target for example in examples]),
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


def _with_probe(report: Report, tuner: Tuner, *, every_row_held: bool) -> Report:
    """Adds the learning curve, and the suspects."""
    assert tuner.link
    data, held, rows = tuner.plan.datasets[HEAD], report.assessments[0], tuner.sample
    probe = Probe(
        tuner.link,
        tuner.frozen_features(rows),
        tuner.targets("train", rows)[0],
        deal(data, 3, tuner.plan.settings.data_seed)[rows],
    )
    curve = {}
    for share, size in probe.sizes().items():
        outputs, head = probe.outputs(share), held.head
        if isinstance(head.target, LabelSet):
            tuned = thresholds.for_label_set(probe.targets, outputs, held.metric)
            head = dataclasses.replace(head, thresholds=dict(zip(head.labels, tuned, strict=True)))
        elif not head.labels:
            outputs = tuner.mean + tuner.spread * outputs[:, 0]
        probed = _assessed("", head, held.metric, data, ("train", rows), outputs)
        curve[size] = head.target.score(probed.gold, probed.predicted)[held.metric]
    ranked = suspects.find_suspects(held if every_row_held else probed) if head.labels else None
    return dataclasses.replace(report, curve=curve, suspects=ranked)
