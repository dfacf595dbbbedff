"""Scores a run or an export on a labelled file, with intervals and a table by class."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from spebert_tf.cli.inputs import LabelledFlags
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import option
from spebert_tf.inference import evaluating
from spebert_tf.inference.answers import Policy

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluateFlags(LabelledFlags):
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


def run(flags: EvaluateFlags) -> None:
    if flags.report_file and not flags.report_file.lower().endswith(".html"):
        raise SpebertError(f"--report_file={flags.report_file} must end in .html.")
    from spebert_tf.apps.reports.errors import reasons_for
    from spebert_tf.apps.reports.report import Report
    from spebert_tf.cli.scores import print_assessment

    with flags.load() as predictor:
        head = predictor.spec.head(flags.head)
        policy = Policy(
            flags.min_precision, flags.none_label, flags.min_recall, flags.positive_label
        )
        title = Path(str(flags.input_file)).name
        assessed = evaluating.assess(predictor, head, flags.examples(head), title, policy)
        reasons = reasons_for(predictor, assessed) if flags.report_file else {}
    unseen = assessed.scores["unseen_labels"]
    if flags.json:
        print(json.dumps(assessed.scores))
    else:
        print_assessment(assessed)
    if flags.report_file:
        notes = [evaluating.unseen_note(unseen)] if unseen else []
        report = Report(Path(flags.model_dir).name, [assessed], notes, reasons=reasons)
        report.write(Path(flags.report_file))
        _log.info("Report: %s", flags.report_file)
