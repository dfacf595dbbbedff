"""A comparison in words, as tables, and as one page. All but the page need only its JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.apps.comparison.matchup import Matchup, spelled
from spebert_tf.apps.reports import pages
from spebert_tf.apps.reports.charts import Bar, BarChart
from spebert_tf.core import files
from spebert_tf.core.errors import excerpt, shortened, some

_Json = dict[str, Any]
_Cells = list[list[str]]  # The header comes first.
_MOST_LABELS = 12  # In a chart, or in the terminal.
_MOST_ROWS = 50  # Each way.
_LONGEST_TEXT = 400


def title_of(result: _Json) -> str:
    return str(result["metric"]).replace("_at_", "@").replace("_", " ").replace("f1", "F1")


def verdict(result: _Json, model: _Json) -> str:
    """Of a model that is not the baseline."""
    name, baseline = model["name"], result["models"][0]["name"]
    if model["verdict"] == "did not learn":
        return f"{name} did not learn, so its score is no result."
    if model["verdict"] == "no baseline":
        return f"{name} has nothing to be compared with, since {baseline} did not learn."
    said = {
        "better": f"{name} is better than {baseline}",
        "worse": f"{name} is worse than {baseline}",
        "within noise": f"{name} is within noise of {baseline}",
    }[model["verdict"]]
    text = f"{said}: {title_of(result)} {model['difference']:+.3f} (95% interval {_ends(model)})."
    losses = [
        f"{excerpt(label)} ({'more false alarms' if own['more_false_alarms'] else _fall(own)})"
        for label, own in _by_change(model)
        if own["worse"]
    ]
    return text + (f" Beyond noise, it is worse on {some(losses, 5)}." if losses else "")


def _fall(own: _Json) -> str:
    return f"recall from {own['recall'] - own['difference']:.2f} to {own['recall']:.2f}"


def _ends(own: _Json) -> str:
    return f"{own['low']:+.3f} to {own['high']:+.3f}"


def _by_change(model: _Json, most: int | None = None) -> list[tuple[str, _Json]]:
    """Of the labels whose change is surest, the clear losses and then the largest come first."""

    def doubt(own: _Json) -> float:
        return float(own["high"] if own["difference"] < 0 else -own["low"])

    surest = sorted(
        model["per_class"].items(), key=lambda row: (not row[1]["worse"], doubt(row[1]))
    )
    return sorted(surest[:most], key=lambda row: (not row[1]["worse"], row[1]["difference"]))


def model_table(result: _Json) -> _Cells:
    rows = [
        [
            "model",
            title_of(result),
            "difference",
            "95% interval",
            "fixed",
            "broken",
            "MB",
            "texts/s",
        ]
    ]
    for index, own in enumerate(result["models"]):
        change = [
            f"{own['difference']:+.4f}",
            _ends(own),
            f"{own['fixed']:,}",
            f"{own['broken']:,}",
        ]
        size, speed = own["bytes"], own["texts_per_second"]
        costs = [f"{size / 1e6:,.1f}" if size else "", f"{speed:,.0f}" if speed else ""]
        rows.append([own["name"], f"{own['score']:.4f}", *(change if index else [""] * 4), *costs])
    kept = [any(column[1:]) for column in zip(*rows, strict=True)]
    return [[cell for cell, keep in zip(row, kept, strict=True) if keep] for row in rows]


def label_table(result: _Json, model: _Json, most: int | None = _MOST_LABELS) -> _Cells:
    before = result["models"][0]["per_class"]
    return [
        ["label", "rows", "recall", "change", "95% interval", "fixed", "broken", "precision", ""],
        *(
            [
                shortened(label, 40),
                f"{own['examples']:,}",
                f"{before[label]['recall']:.2f} → {own['recall']:.2f}",
                f"{own['difference']:+.3f}",
                _ends(own),
                f"{own['fixed']:,}",
                f"{own['broken']:,}",
                f"{before[label]['precision']:.2f} → {own['precision']:.2f}",
                "worse" if own["worse"] else "",
            ]
            for label, own in _by_change(model, most)
        ),
    ]


def write(matchup: Matchup, path: Path) -> None:
    files.write_text(path, _rendered(matchup))


def write_each(each: Mapping[str, Matchup], path: Path) -> None:
    """`each` is by question, or has its only one under an empty name."""
    rendered = {name: _rendered(own) for name, own in each.items()}
    files.write_text(path, rendered.get("") or pages.joined(rendered))


def _rendered(matchup: Matchup) -> str:
    result = matchup.to_json(rows=False)
    sections = [
        {
            "model": model,
            "verdict": verdict(result, model),
            "tone": "bad" if model["worse"] else "good" if model["verdict"] == "better" else "",
            "chart": _label_chart(model),
            "labels": label_table(result, model, None),
            "rows": {
                kind: _rows(matchup, index, sign) for kind, sign in (("broken", -1), ("fixed", 1))
            },
        }
        for index, model in enumerate(result["models"])
        if index
    ]
    return pages.render(
        Path(__file__).with_name("comparison.html.jinja"),
        result=result,
        metric=title_of(result),
        models=model_table(result),
        sections=sections,
        right_means=matchup.right_means,
    )


def _label_chart(model: _Json) -> BarChart:
    bars = [
        Bar(
            label,
            own["difference"],
            (own["low"], own["high"]),
            f"{100 * own['difference']:+.1f}",
            mark="worse" if own["worse"] else "",
            is_reference=own["low"] <= 0 <= own["high"],
        )
        for label, own in _by_change(model, _MOST_LABELS)
    ]
    return BarChart("Change in recall, in points", bars)


def _rows(matchup: Matchup, index: int, sign: int) -> _Cells:
    """Those of the labels that lost beyond noise come first."""
    lost = {label for label, own in matchup.standings[index].labels.items() if own.recall.is_loss}
    changed = np.flatnonzero(matchup.changes[index] == sign).tolist()
    changed.sort(key=lambda row: lost.isdisjoint(matchup.examples[row].labels))
    both = matchup.entrants[0], matchup.entrants[index]
    return [
        [
            str((example := matchup.examples[row]).id),
            "\n".join(shortened(text, _LONGEST_TEXT) for text in example.texts),
            "rank 1" if matchup.question.ranked else spelled(example.answer),
            *(spelled(entrant.answers[row]) for entrant in both),
        ]
        for row in changed[:_MOST_ROWS]
    ]
