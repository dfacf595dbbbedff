"""What a `train` run leaves in its folder: the model, its scores and its report."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.reports import errors
from spebert_tf.apps.reports.report import Report, write_reports
from spebert_tf.data import examples
from spebert_tf.data.columns.names import DRAWN
from spebert_tf.data.questions.base import Tuning
from spebert_tf.inference.explaining import neighbours
from spebert_tf.inference.loading import predictor_for
from spebert_tf.inference.predictor import Predictor
from spebert_tf.learning.folds import ALWAYS_TRAINED
from spebert_tf.learning.heads import logits_of
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.recipes.train import continuing
from spebert_tf.recipes.train.candidates import Candidate, EmbeddedRows, held_rows
from spebert_tf.recipes.train.plan import TrainPlan
from spebert_tf.recipes.train.questions import Evaluate
from spebert_tf.recipes.train.rows import Rows, Teaching
from spebert_tf.recipes.train.wording import encoder_section
from spebert_tf.runs import results
from spebert_tf.runs.folder import AGREEMENT, MACHINE, REPORT_FILE, SUSPECTS_FILE, RunFolder
from spebert_tf.trust import familiarity, machine, suspects
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)

_TITLES = {
    "cv": "cross-validation",
    "dev": "the dev rows",
    "test": "the test file",
    AGREEMENT: "the machine's labels",
}
_CHOSEN_ROWS = "the chosen texts, which are the hard ones"
_MOST_PROBED_ROWS = 20_000
_CURVE_SHARES = (0.125, 0.25, 0.5, 1.0)
_FEWEST_ON_THE_CURVE = 6


class Outcome(NamedTuple):
    model: StoredModel
    held: Sequence[Outputs]  # Each question's, with its saved head.
    chosen: Candidate
    tried: Sequence[Candidate]
    frozen: EmbeddedRows  # It gives the learning curve.


class _Findings(NamedTuple):
    """About one question."""

    scores: dict[str, Any]
    held_name: str
    assessed: dict[str, Assessment]  # By split.
    report: Report | None = None  # If the folder is writable.


def save(plan: TrainPlan, folder: RunFolder, model: StoredModel, embedded: EmbeddedRows) -> None:
    """Beside the model go training rows for explanations: one of each text that it has embedded."""
    if not folder.writable:
        return
    model.save(folder.model)
    if not model.spec.questions[0].ranked:
        rows = embedded.sampled(plan.trained)
        rows = rows[plan.rows.distinct("train", rows)]
        rows = np.sort(np.random.default_rng(0).permutation(rows)[: neighbours.MOST_ROWS])
        examples = [plan.rows.data.splits["train"].examples[row] for row in rows]
        each = {name: own.splits["train"].examples for name, own in plan.rows.data.each.items()}
        neighbours.write_training_rows(folder.path, examples, embedded.vectors("train", rows), each)


def score_and_report(
    plan: TrainPlan,
    outcome: Outcome,
    evaluators: Sequence[Evaluate],
    *,
    folder: RunFolder,
    step: int,
) -> tuple[dict[str, Any], str]:
    """Returns the metrics, and the held-out rows' name in them.

    With several questions, each one's are under its name.
    """
    (model, held, chosen, tried, frozen), each = outcome, {}
    with contextlib.ExitStack() as stack:

        @functools.cache
        def predictor() -> Predictor:
            """On ONNX Runtime, whose graph the first `predict` then finds in the cache."""
            kept = neighbours.TrainingRows.of_run(folder.path)
            opened = predictor_for(model, "builtin", on_tensorflow=False, training_rows=kept)
            return stack.enter_context(opened)

        for i, question in enumerate(plan.questions):
            tries = [candidate.each[i] for candidate in tried]
            own = Outcome(model, [held[i]], chosen.each[i], tries, frozen.of(question))
            each[question.name] = _findings(question, own, evaluators[i], folder, predictor)
    first, together = next(iter(each.values())), model.spec.together
    scores = {name: own.scores for name, own in each.items()} if together else first.scores
    if not folder.writable:
        return scores, first.held_name
    for split in dict.fromkeys(split for own in each.values() for split in own.assessed):
        scored = [own.assessed[split].rows for own in each.values() if split in own.assessed]
        results.write_examples(folder, split, scored, by_head=together)
    reports = {name: own.report for name, own in each.items() if own.report}
    if found := {name: own.suspects for name, own in reports.items() if own.suspects is not None}:
        suspects.write_suspects(folder.path / SUSPECTS_FILE, found, by_question=together)
    write_reports(folder.path / REPORT_FILE, list(reports.values()))
    results.write_metrics(folder, scores, step, by_question=together)
    return scores, first.held_name


def _findings(
    plan: TrainPlan,
    outcome: Outcome,
    evaluate: Evaluate,
    folder: RunFolder,
    predictor: Callable[[], Predictor],
) -> _Findings:
    model, (held,), chosen, tried, frozen = outcome
    rows, metric, folds = plan.rows, str(plan.settings.metric), chosen.folds
    files = {
        name: rows.labelled(name) for name in rows.gold if name not in ("train", folds[0].split)
    }
    files = {name: own for name, own in files.items() if len(own)}
    held_name = "cv" if plan.refits or "dev" in files else "dev"
    if held_name == "cv":
        held = held.replace(
            folds=np.repeat(np.arange(len(folds)) + 1, [len(f.held) for f in folds])
        )
    texts = rows.texts(*held_rows(folds))
    is_agreement = rows.teaching is Teaching.MACHINE
    held_name = AGREEMENT if is_agreement else held_name
    is_project = DRAWN in rows.data.splits["train"].table.columns
    held_title = _CHOSEN_ROWS if is_project and not is_agreement else _TITLES[held_name]
    marks = {"is_agreement": True} if is_agreement else {}
    assessed = {
        held_name: Assessment(held_title, metric, texts, held, chose_thresholds=True, more=marks)
    }
    scored_rows = {held_name: held_rows(folds)} | {name: (name, own) for name, own in files.items()}
    lead = held_name  # Chosen rows are the hard ones, so a random sample leads where there is one.
    for name, own in files.items():
        scored = _with_familiarity(model, evaluate(name, own))
        drawn, promised = _skipped(rows, name), scored
        if len(drawn):
            unanswered = _with_familiarity(model, evaluate(name, drawn))
            promised = Outputs.joined([scored, unanswered])
        is_random = rows.data.splits[name].examples[0].is_random
        title = "the spot checks" if is_random else _TITLES[name]
        assessed[name] = Assessment(
            title, metric, rows.texts(name, own), scored, promised, watched=is_random
        )
        lead = name if is_random or lead == AGREEMENT else lead
    scores = {
        name: {"loss": each.rows.scores["loss"], **each.scores} for name, each in assessed.items()
    }
    if held_name == "cv":
        scores["cv"]["folds"] = len(folds)
    verdict = _machine_verdict(rows, assessed[lead], *scored_rows[lead])
    scores |= {MACHINE: verdict.to_json()} if verdict else {}
    if not folder.writable:
        return _Findings(scores, held_name, assessed)

    of_project = is_project and rows.data.splits["train"].table.grid.unit == "item"
    report = Report(
        rows.data.name,
        assessments=list(({lead: assessed[lead]} | assessed).values()),
        candidates={c.name: (c.score(metric), c.name == chosen.name) for c in (*tried, chosen)},
        reasons=_reasons(predictor, model, assessed[lead]),
        frozen=not plan.settings.fine_tune,
        asked_frozen=not plan.config.settings["fine_tune"],
        encoder=encoder_section(plan, on_page=of_project),
        machine=verdict,
        of_project=of_project,
        **_repeats(rows),
    )
    # A frozen encoder's cosine has nothing to learn, so scored pairs get no learning curve.
    if (
        chosen.heads
        and (held.head.labels or not held.head.is_pair)
        and rows.teaching is Teaching.PEOPLE
    ):
        every_row_held = plan.refits and len(folds) == plan.settings.num_folds
        report = _with_probe(
            report, plan, frozen, assessed[held_name], every_row_held=every_row_held
        )
        if lead != held_name:
            report = dataclasses.replace(
                report, curve=_curve_on(assessed[lead], lead, plan, outcome)
            )
    if model.spec.together:
        return _Findings(scores, held_name, assessed, report)
    name = "test" if "test" in assessed else lead
    split = folds[0].split if name == held_name else name
    scores |= continuing.closing_comparison(
        plan.encoder, folder.path, assessed[name], rows.data.splits[split]
    )
    return _Findings(scores, held_name, assessed, report)


def _machine_verdict(
    rows: Rows, assessed: Assessment, split: str, own: np.ndarray
) -> machine.MachineReport | None:
    """On the rows that lead the report. The machine is scored on all of their file's."""
    every = rows.data.splits[split].examples
    are_chosen = DRAWN in rows.data.splits[split].table.columns and not every[0].is_random
    if are_chosen or not (score := machine.machine_score(every)):
        return None
    is_peoples = "is_agreement" not in assessed.more
    scored = [every[row] for row in own.tolist()]
    routes = machine.routes(assessed.rows, scored) if is_peoples else []
    return machine.MachineReport(score, routes, machine.confusions(every))


def _with_familiarity(model: StoredModel, rows: Outputs) -> Outputs:
    if model.references is None:
        return rows
    cosines = familiarity.nearest_cosines(rows.vectors, model.references)
    return rows.replace(familiarity=familiarity.of(rows.head, rows.raw, cosines))


def _skipped(rows: Rows, split: str) -> np.ndarray:
    """Those that were drawn at random, and got no answer."""
    return np.flatnonzero(
        [e.is_random and e.answer is None for e in rows.data.splits[split].examples]
    )


def _reasons(
    predictor: Callable[[], Predictor], model: StoredModel, assessed: Assessment
) -> dict[int, errors.Reasons]:
    lacks_tagger = model.spec.needs_parts and not model.spec.tagger_units
    if lacks_tagger or assessed.question.ranked or not errors.worst(assessed):
        return {}
    return errors.reasons_for(predictor(), assessed)


def _repeats(rows: Rows) -> dict[str, Any]:
    data = rows.data
    train = data.splits["train"].examples
    conflicts = examples.conflicts(train) if data.question.labels else []
    if conflicts:
        _log.warning("%d texts repeat with different labels; see the report", len(conflicts))
    test = (
        [data.splits["test"].examples[row] for row in rows.labelled("test").tolist()]
        if "test" in data.splits
        else []
    )
    shared = examples.near_duplicates(train, test) if test else []
    if shared:
        _log.warning(
            "%d test rows are nearly the same as training rows; see the report", len(shared)
        )
    return {"conflicts": conflicts, "shared": shared}


def _with_probe(
    report: Report, plan: TrainPlan, frozen: EmbeddedRows, held: Assessment, *, every_row_held: bool
) -> Report:
    """Adds the learning curve and the suspects, from a plain head on the frozen encoder."""
    rows, curve = plan.rows, {}
    own = np.intersect1d(frozen.sample, rows.sample(_MOST_PROBED_ROWS))
    learner, fold_of = (
        dataclasses.replace(plan.learner, ordinal=False, hedged=False),
        rows.fold_of(3, plan.settings.data_seed)[own],
    )
    features, targets = frozen.features("train", own), learner.targets(rows.gold["train"][own])
    if not (scored := fold_of != ALWAYS_TRAINED).any():
        return report
    most, ones = len(own) - scored.sum() / len(np.unique(fold_of[scored])), np.ones(scored.sum())
    for share in (s for s in _CURVE_SHARES if s * most >= _FEWEST_ON_THE_CURVE or s == 1):
        values, head = (
            learner.cross_validated(features, targets, fold_of, share=share),
            held.rows.head,
        )
        if head.question.several:
            tuning = Tuning(held.metric, targets[scored], values, ones, ones)
            head = dataclasses.replace(head, thresholds=head.question.tuned_thresholds(tuning))
        probed = rows.outputs(head, "train", own[scored], values)
        curve[round(share * most)] = probed.scores[held.metric]
    if not every_row_held:
        held = Assessment("", held.metric, rows.texts("train", own[scored]), probed)
    ranked = suspects.find_suspects(held) if head.labels else None
    return dataclasses.replace(report, curve=curve, suspects=ranked)


def _curve_on(
    assessed: Assessment, split: str, plan: TrainPlan, outcome: Outcome
) -> dict[int, float]:
    """Of the frozen encoder's head on the rows that lead the report, the oldest labels first."""
    frozen, first, curve = outcome.frozen, outcome.tried[0], {}
    own, trained = plan.rows.labelled(split), frozen.sampled(plan.trained)
    names = trained[plan.rows.stock[trained]]
    labelled = np.setdiff1d(trained, names)
    for size in dict.fromkeys(round(share * len(labelled)) for share in _CURVE_SHARES):
        heads = frozen.fit(plan.learner, np.union1d(names, labelled[: max(size, 1)]))
        if (
            size >= _FEWEST_ON_THE_CURVE
            and first.heads
            and len(heads) == len(first.heads.scaling.scales)
        ):
            values = first.heads.outputs(logits_of(heads, frozen.features(split, own)))
            curve[size] = plan.rows.outputs(first.held.head, split, own, values).scores[
                assessed.metric
            ]
    return curve
