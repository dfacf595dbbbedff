"""What a SpeBERT run's SavedModel loses without the parser."""

from pathlib import Path

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import COMMAND_SETTINGS, TaskSettings
from spebert_tf.inference.export.saved_model import call_in_new_process
from spebert_tf.inference.export.signatures import TEXT_INPUTS
from spebert_tf.papers.experiments.finished import FinishedRun
from spebert_tf.papers.spebert.plan import plan_task
from spebert_tf.text.features import Featurizer
from tools.benchmarks.harness import Bench, Table, part, spebert


@part
def export(bench: Bench, *, model_dir: str = "") -> Table:
    """Scores a run's dev set with its export, and compares the export's masks with the parser's."""
    folder, export_dir = Path(model_dir), bench.folder / "export"
    run = FinishedRun.read(folder)
    settings = COMMAND_SETTINGS[run.config.command](output_dir=str(folder), do_eval=True)
    if not isinstance(settings, TaskSettings) or not run.config.parser or "dev" not in run.metrics:
        raise SpebertError(f"{folder} must be a SpeBERT run with a parser and a dev set.")
    plan = plan_task(settings)
    spebert("export", model_dir=folder, export_dir=export_dir, overwrite=True)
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
    yield {
        "dev": metric,
        "with the parser": 100 * run.score("dev", metric),
        "exported": 100 * float(score),
        "masks agree": 100 * np.mean(np.equal(parsed, tagged)),
        "a constant guess": 100 * max(share, 1 - share),
    }
