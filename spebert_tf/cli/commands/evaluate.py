"""Scores a run or an export on a labelled file, with intervals and a table by class."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from spebert_tf.cli.inputs import ModelFlags
from spebert_tf.core.errors import SpebertError
from spebert_tf.settings.options import option

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Flags(ModelFlags):
    input_file: str | None = option(None, "The labelled table; - is standard input.")
    label_column: str | None = option(None, "The label's or number's column. Default: training's.")
    label_separator: str | None = option(None, "What stands between several labels in a cell.")
    head: str | None = option(None, "For a multitask model: sentiment, paraphrase or similarity.")
    json: bool = option(False, "Print the scores as JSON, with the keys of metrics.json.")
    report_file: str | None = option(None, "Also write the report to this .html file.")


def run(flags: Flags) -> None:
    if not flags.input_file:
        raise SpebertError("Give --input_file, a table with texts and their labels.")
    if flags.report_file and not flags.report_file.lower().endswith(".html"):
        raise SpebertError(f"--report_file={flags.report_file} must end in .html.")
    from spebert_tf.cli.scores import print_assessment
    from spebert_tf.inference import evaluating
    from spebert_tf.reports.report import Report

    with flags.load() as predictor:
        head = predictor.spec.head(flags.head)
        examples = evaluating.read_examples(
            flags.input_file,
            flags,
            head,
            label_column=flags.label_column,
            label_separator=flags.label_separator,
        )
        assessed = evaluating.assess(predictor, head, examples, Path(flags.input_file).name)
    unseen = evaluating.unseen_labels(head, examples)
    if flags.json:
        print(json.dumps(assessed.scores | {"unseen_labels": unseen}))
    else:
        print_assessment(assessed)
    if flags.report_file:
        notes = [evaluating.unseen_note(unseen)] if unseen else []
        Report(Path(flags.model_dir).name, [assessed], notes).write(Path(flags.report_file))
        _log.info("Report: %s", flags.report_file)
