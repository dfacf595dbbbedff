"""The result files of a run, and its scores over several folds or tasks."""

import itertools
import statistics
from collections.abc import Mapping, Sequence

from spebert_tf.core import files
from spebert_tf.data.questions.base import Scores
from spebert_tf.data.tables.writing import row_writer
from spebert_tf.models.outputs import Outputs
from spebert_tf.runs.folder import AGREEMENT, METRICS_FILE, RunFolder


def write_examples(
    folder: RunFolder, split: str, evaluations: Sequence[Outputs], *, by_head: bool = False
) -> None:
    """Writes `eval/<split>.tsv`, with a column for the head if the model has several."""
    if not folder.writable:
        return
    columns = ["id", "fold", "gold", "prediction"]
    if by_head or folder.config.command == "multitask":
        columns.append("head")
    with row_writer(folder.path / "eval" / f"{split}.tsv", columns, warn=False) as write:
        for each in evaluations:
            cells = map(each.head.question.spell, (each.gold, each.predicted))
            heads = itertools.repeat(each.head.name)
            for row in zip(each.ids.tolist(), each.folds.tolist(), *cells, heads, strict=False):
                write(row[: len(columns)])


def write_metrics(
    folder: RunFolder, scores: Mapping[str, Scores], global_step: int, *, by_question: bool = False
) -> None:
    """Writes BERT's `eval_results.txt`, then `metrics.json`, which marks the run as scored."""
    if not folder.writable or not scores:
        return
    lines: dict[str, float] = {"global_step": global_step}
    for start, own in (
        {f"{k}.": v for k, v in scores.items()} if by_question else {"": scores}
    ).items():
        main = own.get("cv") or own.get("dev") or own.get("test", {})
        lines |= {
            f"{start}eval_{k}": value for k, value in main.items() if isinstance(value, float)
        }
        lines[f"{start}loss"] = (main or own[AGREEMENT])["loss"]
    files.write_text(
        folder.path / "eval_results.txt", "".join(f"{k} = {lines[k]}\n" for k in sorted(lines))
    )
    files.write_json(folder.path / METRICS_FILE, scores)


def over_folds(folds: Sequence[Scores], pooled: Scores) -> Scores:
    """Each score's mean and standard deviation over folds; per-class scores pool the folds."""
    combined = dict(pooled, folds=len(folds))
    for name in ("accuracy", "macro_f1", "precision", "recall", "f1", "pearson", "spearman"):
        if name in pooled:
            values = [fold[name] for fold in folds]
            combined[name] = statistics.fmean(values)
            combined[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else 0.0
    return combined


def multitask_scores(by_head: Mapping[str, Scores]) -> Scores:
    """Speedy SBERT's overall score: the mean of the accuracies and of (Pearson + 1) / 2."""
    combined, parts = {}, []
    for head, scores in by_head.items():
        name = "accuracy" if "accuracy" in scores else "pearson"
        combined[f"{head}_{name}"] = scores[name]
        combined[f"{head}_examples"] = scores["examples"]
        parts.append(scores[name] if name == "accuracy" else (scores[name] + 1) / 2)
    return combined | {"overall": statistics.fmean(parts)}
