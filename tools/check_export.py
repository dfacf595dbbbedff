#!/usr/bin/env python3
"""Measures what an export loses without the parser: tools/check_export.py RUN EXPORT

Scores the run's dev set with the export, in a process that imports only TensorFlow and
TensorFlow Text, and compares its masks with the parser's.
"""

import os
import sys
from pathlib import Path

import numpy as np

from spebert_tf.cli.scores import print_table
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import COMMAND_SETTINGS, TaskSettings
from spebert_tf.papers.experiments.finished import FinishedRun
from spebert_tf.papers.spebert.plan import plan_task


def main(folder: Path, export_dir: Path) -> None:
    run = FinishedRun.read(folder)
    settings = COMMAND_SETTINGS[run.config.command](output_dir=str(folder), do_eval=True)
    if not isinstance(settings, TaskSettings) or not run.config.parser or "dev" not in run.metrics:
        raise SpebertError(f"{folder} must be a SpeBERT run with a parser and a dev set.")
    plan = plan_task(settings)
    from spebert_tf.inference.export.saved_model import call_in_new_process
    from spebert_tf.inference.export.signatures import TEXT_INPUTS
    from spebert_tf.text.features import Featurizer

    (dataset,) = plan.datasets.values()
    examples = [example for example in dataset.splits["dev"].examples if example.answer is not None]
    texts = [example.texts for example in examples]
    calls = [
        (
            signature,
            dict(zip(TEXT_INPUTS, zip(*texts[start : start + 64], strict=True), strict=False)),
        )
        for signature in ("serving_default", "parts")
        for start in range(0, len(texts), 64)
    ]
    outputs = call_in_new_process(export_dir, calls)

    def served(name: str) -> list[object]:
        return [value for output in outputs for value in output.get(name, ())]

    metric = run.usual_metric("dev")
    answers = np.array(served("label" if dataset.question.labels else "score"))
    target = dataset.question
    gold, predicted = target.encode([e.answer for e in examples]), target.encode(answers.tolist())
    score = target.score(gold, predicted.astype(int) if target.labels else predicted)[metric]

    vocabulary = plan.encoder.vocabulary
    featurizer = Featurizer(vocabulary, plan.spec.max_seq_length, "joint", plan.extractor)
    parsed, tagged = [], []
    for encoded, mask in zip(featurizer.encode(texts), served("part_mask"), strict=True):
        ids, _, parts = encoded.sequences[0]
        words = np.flatnonzero(~np.isin(ids, [vocabulary.cls_id, vocabulary.sep_id]))
        pooled = np.isin(parts, plan.spec.part_ids)[words]
        parsed += [*(pooled | ~pooled.any())]  # An empty mask pools every piece, on both sides.
        tagged += [*np.array(mask, bool)[words]]
    share = float(np.mean(parsed))
    print_table(
        [
            [f"dev {metric} with the parser", run.score("dev", metric)],
            [f"dev {metric} of the export", float(score)],
            ["pieces on which the masks agree", float(np.mean(np.equal(parsed, tagged)))],
            ["the same for a constant guess", max(share, 1 - share)],
        ]
    )


if __name__ == "__main__":
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*map(Path, sys.argv[1:]))
    except SpebertError as error:
        sys.exit(f"error: {error}")
