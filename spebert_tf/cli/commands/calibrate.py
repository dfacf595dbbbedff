"""Writes a copy of a model whose promises hold on a labelled random sample of real traffic."""

import json
from dataclasses import dataclass

from spebert_tf.cli.inputs import LabelledFlags
from spebert_tf.cli.scores import print_question
from spebert_tf.core.errors import SpebertError, printable
from spebert_tf.core.settings.options import option
from spebert_tf.inference import calibrating
from spebert_tf.trust import promises


@dataclass(frozen=True, kw_only=True)
class CalibrateFlags(LabelledFlags):
    output_dir: str | None = option(None, "The folder for the calibrated copy.")
    overwrite: bool = option(False, "Replace an earlier calibrated copy.")
    none_label: str | None = option(None, "The label of the rows that fit none of the model's.")
    json: bool = option(False, "Print what can be promised as JSON.")


def run(flags: CalibrateFlags) -> None:
    if not flags.output_dir:
        raise SpebertError("Give --output_dir, the folder for the calibrated copy.")
    claim = calibrating.claimed(flags.model_dir, flags.output_dir, overwrite=flags.overwrite)
    with claim as (source, folder), flags.load() as predictor:
        heads = predictor.spec.asked(flags.head)
        each = calibrating.calibrate_on(
            predictor, flags.examples(heads), source, folder, none_label=flags.none_label
        )
    if flags.json:
        print(json.dumps(each if heads[1:] else each[heads[0].name]))
        return
    print(printable(f"Model: {flags.output_dir}"))
    for name, scores in each.items():
        if heads[1:]:
            print_question(name)
        print(f"Calibrated on {scores['examples']:,} texts")
        for line in promises.lines(scores):
            print(printable(line))
