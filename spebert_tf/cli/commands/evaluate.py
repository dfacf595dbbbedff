"""Scores a run, an export or an LLM's answers on a labelled file, with intervals."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from spebert_tf.cli.inputs import LabelledFlags
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import option
from spebert_tf.data.opening import open_table
from spebert_tf.inference import evaluating, recorded
from spebert_tf.inference.answers import Policy
from spebert_tf.trust.assessment import Assessment
from spebert_tf.trust.machine import MachineScore

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluateFlags(LabelledFlags):
    machine_column: str | None = option(
        None,
        "A column of another model's answers, to score beside --model_dir or without it. "
        "Default: machine_label.",
    )
    none_label: str | None = option(None, "Rows with this label are right when they are rejected.")
    min_precision: float | None = option(
        None, "Also score what predict accepts at this precision.", low=0, high=1
    )
    min_recall: float | None = option(
        None, "Also score what predict flags at this recall.", low=0, high=1
    )
    positive_label: str | None = option(None, "The label to catch. Default: training's.")
    json: bool = option(False, "Print the scores as JSON, with the keys of metrics.json.")
    report_file: str | None = option(None, "Also write the report to this .html file.")

    def can_do_without_a_model(self) -> bool:
        return bool(self.input_file or self.machine_column)


def run(flags: EvaluateFlags) -> None:
    if flags.report_file and not flags.report_file.lower().endswith(".html"):
        raise SpebertError(f"--report_file={flags.report_file} must end in .html.")
    from spebert_tf.apps.reports.errors import reasons_for
    from spebert_tf.apps.reports.report import Report, write_reports
    from spebert_tf.cli.scores import print_assessment, print_question

    title, reasons, by_question = Path(str(flags.input_file)).name, {}, False
    policy = Policy(flags.min_precision, flags.none_label, flags.min_recall, flags.positive_label)
    if flags.model_dir:
        with flags.load() as predictor:
            heads = predictor.spec.asked(flags.head)
            rows, by_question = flags.examples(heads, flags.machine_column), len(heads) > 1
            each = evaluating.assess_each(predictor, rows, title, policy)
            if flags.report_file:
                reasons = {name: reasons_for(predictor, own) for name, own in each.items()}
    else:
        each = {"": _of_machine(flags, policy, title)}
    scores = {name: assessed.scores for name, assessed in each.items()}
    if flags.json:
        print(json.dumps(scores if by_question else next(iter(scores.values()))))
    for name, assessed in () if flags.json else each.items():
        if by_question:
            print_question(name)
        print_assessment(assessed)
        if own := assessed.scores.get("machine"):
            score = MachineScore(**own)
            if flags.model_dir or score.unanswered or assessed.question.several:
                print(f"The machine's {score}")
    if flags.report_file:
        model, reports = Path(flags.model_dir).name or "The machine's answers", []
        for name, assessed in each.items():
            unseen, why = assessed.scores.get("unseen_labels"), reasons.get(name, {})
            notes = [evaluating.unseen_note(unseen)] if unseen else []
            reports.append(
                Report(model, [assessed], notes, reasons=why, of_machine=not flags.model_dir)
            )
        write_reports(Path(flags.report_file), reports)
        _log.info("Report: %s", flags.report_file)


def _of_machine(flags: EvaluateFlags, policy: Policy, title: str) -> Assessment:
    split = recorded.read(
        open_table(str(flags.input_file), flags),
        flags,
        machine_column=flags.machine_column,
        label_column=flags.label_column,
        label_separator=flags.label_separator,
        drawn=True,
    )
    if policy != Policy():
        raise SpebertError(
            "--min_precision, --min_recall, --positive_label and --none_label need --model_dir, "
            "since a machine's column has no probabilities."
        )
    return recorded.assess(split, title)
