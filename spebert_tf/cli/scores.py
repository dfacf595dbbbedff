"""Prints the scores of a run or of a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import METRICS, Run

if TYPE_CHECKING:
    from spebert_tf.experiments.report import Report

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


def print_run(run: Run) -> None:
    splits = {name: run.metrics[name] for name in ("cv", "dev", "test") if name in run.metrics}
    if splits:
        first = next(iter(splits.values()))
        columns = [name for name in (*METRICS, "majority_baseline", "examples") if name in first]
        titles = {
            name: f"cv ({s['folds']} folds)" if name == "cv" else name for name, s in splits.items()
        }
        print()
        print_table(
            [
                ["", *columns],
                *([titles[n], *(_score(s, c) for c in columns)] for n, s in splits.items()),
            ]
        )
        if classes := list(first.get("per_class", {}).items())[:_MOST_CLASSES]:
            print()
            print_table(
                [
                    [f"label ({next(iter(splits))})", *classes[0][1]],
                    *([k, *v.values()] for k, v in classes),
                ]
            )
    config = read_config(run.folder)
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


def _score(scores: dict[str, Any], name: str) -> object:
    spread = scores.get(f"{name}_std")
    return scores[name] if spread is None else f"{scores[name]:.4f} ± {spread:.4f}"


def print_report(report: "Report") -> None:
    from spebert_tf.experiments.report import cells, heading_of

    for comparison in report.comparisons:
        print(f"\n{printable(heading_of(comparison))}")
        print_table(cells(comparison))
    for warning in report.warnings:
        print(f"\n{printable(warning)}")
