"""The result files of a run."""

import itertools
from collections.abc import Mapping, Sequence

from spebert_tf.core import files
from spebert_tf.runs.folder import METRICS_FILE, RunFolder
from spebert_tf.runs.outputs import Evaluation
from spebert_tf.tables.writing import row_writer
from spebert_tf.targets.base import Scores


def write_examples(folder: RunFolder, split: str, evaluations: Sequence[Evaluation]) -> None:
    """Writes `eval/<split>.tsv`, with a column for the head if this is a multitask run."""
    if not folder.writable:
        return
    columns = ["id", "fold", "gold", "prediction"]
    if folder.config.command == "multitask":
        columns.append("head")
    with row_writer(folder.path / "eval" / f"{split}.tsv", columns, warn=False) as write:
        for each in evaluations:
            cells = map(each.head.target.spell, (each.targets, each.predicted))
            heads = itertools.repeat(each.head.name)
            for row in zip(each.ids.tolist(), each.folds.tolist(), *cells, heads, strict=False):
                write(row[: len(columns)])


def write_metrics(folder: RunFolder, scores: Mapping[str, Scores], global_step: int) -> None:
    """Writes BERT's `eval_results.txt`, then `metrics.json`, which marks the run as scored."""
    if not folder.writable or not scores:
        return
    main = scores.get("cv") or scores.get("dev") or scores["test"]
    lines = {f"eval_{name}": value for name, value in main.items() if isinstance(value, float)}
    lines |= {"loss": main["loss"], "global_step": global_step}
    files.write_text(
        folder.path / "eval_results.txt", "".join(f"{k} = {lines[k]}\n" for k in sorted(lines))
    )
    files.write_json(folder.path / METRICS_FILE, scores)
