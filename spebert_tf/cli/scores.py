"""Prints the scores of a run or of a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spebert_tf.apps.comparison import page
from spebert_tf.apps.reports import sections
from spebert_tf.data.questions.aspects import topic_scores_in_words
from spebert_tf.data.questions.base import Scores
from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import AGREEMENT, COMPARISON_FILE, MACHINE, METRICS, REPORT_FILE, Run
from spebert_tf.trust import assessment, machine, promises

if TYPE_CHECKING:
    from spebert_tf.papers.experiments.report import TableReport

_MOST_CLASSES = 50


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first column is set left and the rest right."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(
            "  ".join(
                [
                    first.ljust(widths[0]),
                    *(c.rjust(w) for c, w in zip(rest, widths[1:], strict=True)),
                ]
            )
        )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def printable(text: str) -> str:
    """Keeps a user's text from steering the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def print_question(name: str) -> None:
    print("\n" + printable(f"Question: {name}"))


def _splits(metrics: Scores) -> dict[str, Scores]:
    return {name: metrics[name] for name in (AGREEMENT, "cv", "dev", "test") if name in metrics}


def print_run(run: Run) -> None:
    config = read_config(run.folder)
    if config and config.command == "train":
        _print_train_run(run, by_question=config.has_questions)
        return
    if splits := _splits(run.metrics):
        _print_splits(splits)
    training = (config and config.training) or {}
    if config and config.command == "multitask" and training:
        speeds = (
            [name, stage["steps"], f"{stage['examples_per_second']:,.1f}"]
            for name, stage in training["stages"].items()
        )
        print()
        print_table([["stage", "steps", "examples/s"], *speeds])
    if weights := training.get("part_weights"):
        print()
        print_table([["part", "learned weight"], *weights.items()])
    print(f"\nRun folder: {run.folder}")


def _print_splits(splits: dict[str, Scores]) -> None:
    first_name, first = next(iter(splits.items()))
    names = [name for name in (*METRICS, "majority_baseline", "examples") if name in first]
    if "per_class" in first and first.get("positive_label") is None:
        names = [name for name in names if name != "macro_f1"]  # Here f1 is the macro average.
    rows = (
        [f"cv ({s['folds']} folds)" if split == "cv" else split, *(_score(s, n) for n in names)]
        for split, s in splits.items()
    )
    print()
    print_table([["", *(assessment.title_of(first, name) for name in names)], *rows])
    if classes := list(first.get("per_class", {}).items())[:_MOST_CLASSES]:
        print()
        header = [f"label ({first_name})", *classes[0][1]]
        print_table([header, *([label, *own.values()] for label, own in classes)])
    for line in assessment.cautions(first):
        print(printable(line))


def _folds(count: int) -> str:
    return "1 fold" if count == 1 else f"{count} folds"


def _print_held_out(metrics: Scores) -> None:
    splits = _splits(metrics)
    for name, scores in splits.items():
        title = _folds(scores["folds"]) if name == "cv" else name
        title = "the machine's labels" if name == AGREEMENT else title
        print(printable(f"On {title}, {scores['examples']:,} rows: {assessment.headline(scores)}"))
    *_, last = splits.values()
    for line in (*_of_topics(last), *assessment.cautions(last), *promises.lines(last)):
        print(printable(line))
    if MACHINE in metrics:
        print(*machine.lines(metrics[MACHINE]), sep="\n")


def _print_train_run(run: Run, *, by_question: bool) -> None:
    print(f"\nModel: {run.folder}")
    for name, metrics in (run.metrics if by_question else {"": run.metrics}).items():
        if by_question:
            print_question(name)
        _print_held_out(metrics)
    print("\n" * by_question + f"Report: {run.folder / REPORT_FILE}")
    if not by_question and (comparison := run.metrics.get("comparison")):
        print()
        print_comparison(comparison)
        print(f"Comparison: {run.folder / COMPARISON_FILE}")


def print_comparison(result: dict[str, Any]) -> None:
    """Takes what `compare --json` prints."""
    print(printable(f"On {result['source']}, {result['examples']:,} rows:"))
    print_table(page.model_table(result))
    for model in result["models"][1:]:
        if labels := len(model["per_class"]):
            header, *rows = page.label_table(result, model)
            print("\n" + printable(f"{model['name']}, by label:"))
            print_table([header, *rows])
            if len(rows) < labels:
                print(f"These changed the most of {labels:,} labels; the page and JSON have all.")
    print()
    for line in (*result["warnings"], *(page.verdict(result, m) for m in result["models"][1:])):
        print(printable(line))


def print_assessment(assessed: assessment.Assessment) -> None:
    header, rows = sections.score_table([assessed])
    print_table([header[1:], *(row[1:] for row in rows)])
    if "per_class" in assessed.scores:
        header, rows = sections.class_table(assessed)
        print()
        print_table([header, *rows[:_MOST_CLASSES]])
        if len(rows) > _MOST_CLASSES:
            print(f"These are the weakest of {len(rows):,} labels; --json has them all.")
        if absent := len(assessed.question.labels) - len(rows):
            print(f"Labels that no row has ({absent:,}) are left out of the macro averages.")
    if accepted := sections.accepted_table(assessed):
        print()
        print_table([accepted.header, *accepted.rows[:_MOST_CLASSES]])
    scores = assessed.scores
    print("\n" + printable(f"On {scores['examples']:,} rows: {assessment.headline(scores)}"))
    if (auroc := scores.get("familiarity_auroc")) is not None:
        print(f"Familiarity tells the rows that fit no label with an AUROC of {auroc:.3f}")
    for line in (*_of_topics(scores), *assessment.cautions(scores), *promises.lines(scores)):
        print(printable(line))


def _score(scores: dict[str, Any], name: str) -> object:
    spread = scores.get(f"{name}_std")
    return scores[name] if spread is None else f"{scores[name]:.4f} ± {spread:.4f}"


def print_report(report: "TableReport") -> None:
    from spebert_tf.papers.experiments.report import cells, heading_of

    for comparison in report.comparisons:
        print(f"\n{printable(heading_of(comparison))}")
        print_table(cells(comparison))
    for warning in report.warnings:
        print(f"\n{printable(warning)}")


def _of_topics(scores: dict[str, Any]) -> list[str]:
    return [topic_scores_in_words(scores)] if "topic_f1" in scores else []
