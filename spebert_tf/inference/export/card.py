"""An export's README.md: a model card, which names no local path and holds no training text."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from spebert_tf import __version__
from spebert_tf.core import files
from spebert_tf.data.questions.base import Scores
from spebert_tf.data.tables.writing import as_text_cell
from spebert_tf.models.hub import download, presets
from spebert_tf.models.hub.encoders import WEIGHTS_FILE, model_folder
from spebert_tf.models.onnx.runtime import head_file
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import read_metrics
from spebert_tf.trust import acceptance, assessment

CARD_FILE = "README.md"
_SPLITS = {"test": "the test file", "dev": "the dev rows", "cv": "cross-validation"}
_MOST_ANCESTORS = 100


class Measured(NamedTuple):
    rows: str  # In words.
    examples: int
    metric: str
    title: str
    value: float
    interval: Sequence[float]


class Pretrained(NamedTuple):
    """The encoder that training began with. Of a local folder, either may be unknown."""

    hub_name: str | None = None
    licence: str | None = None


def write_card(
    folder: Path,
    form: str,
    spec: ModelSpec,
    head: HeadSpec,
    *,
    source: str | None,
    measured: Mapping[str, Sequence[Measured]] | None = None,
    remarks: Sequence[str] = (),
    library: str | None = None,
    **more: object,
) -> None:
    """`form` names the template with the call, which gets `more`. `source` is what was exported.

    The scores are those of its run, unless others were `measured`, by head.
    """
    run, asked = run_of(source), []
    for own in spec.heads if spec.together else (head,):
        splits = dict(_scored_splits(run, own)) if run and measured is None else {}
        rows = [row for name, scores in splits.items() for row in _measured(name, scores, own)]
        by_label = next(iter(splits.values()), {}).get("per_class", {})
        asked.append((own, (measured or {}).get(own.name, rows), by_label))
    encoder, config = _pretrained(source), run and read_config(run)
    task = "sentence-similarity" if head.kind.startswith(("cosine", "match")) else None
    header = {
        "library_name": library or form,
        "pipeline_tag": task or "text-classification",
        "base_model": encoder.hub_name,
        "license": encoder.licence,
        "language": config and config.settings.get("language"),
        "tags": ["spebert_tf"],
        "metrics": list(dict.fromkeys(row.metric for _, rows, _ in asked for row in rows)),
    }
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("spebert_tf.inference.export"),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    pages.filters["code"] = _as_code
    text = pages.get_template(f"{form}.md.jinja").render(
        header={key: json.dumps(value) for key, value in header.items() if value},  # JSON is YAML.
        spec=spec,
        head=head,
        output="probabilities" if head.labels else "score",
        head_file=head_file,
        asked=asked,
        remarks=remarks,
        promise=_promises(spec, head),
        encoder=encoder,
        version=__version__,
        **more,
    )
    files.write_text(folder / CARD_FILE, text)


def renew_promise(folder: Path, spec: ModelSpec, head: HeadSpec) -> None:
    """In the card of an export that has been calibrated since."""
    if (path := folder / CARD_FILE).is_file():
        paragraph = re.compile(r"(?<=\n## What is promised\n\n).+(\n.+)*")
        promise = _promises(spec, head)
        files.write_text(path, paragraph.sub(lambda _: promise, path.read_text("utf-8")))


def run_of(source: str | None) -> Path | None:
    """The run that a folder is, or is the model of."""
    folder = Path(source or "")
    if folder.name == "model" and not (folder / "model").is_dir():
        folder = folder.parent
    return folder if folder.is_absolute() and (folder / "model").is_dir() else None


def _as_code(text: str) -> str:
    """A user's text in a table's cell, where Markdown must not act on it."""
    text = " ".join(text.split()).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _promises(spec: ModelSpec, head: HeadSpec) -> str:
    if not spec.together:
        return _promise(head)
    return "\n".join(f"- {_as_code(own.name)}: {_promise(own)}" for own in spec.heads)


def _promise(head: HeadSpec) -> str:
    calibration = head.calibration
    if not calibration or not (highest := acceptance.highest_precision(calibration)):
        return "Nothing. `spebert calibrate` gives a promise, from a labelled sample of traffic."
    kept = "answers that it accepts are right" if head.labels else "intervals hold the true number"
    return (
        f"With `--min_precision` at up to {acceptance.percent(highest)}, at least that share of "
        f"the {kept}. {calibration.standing} Nothing is promised of other kinds of text."
    )


def _scored_splits(run: Path, head: HeadSpec) -> Iterator[tuple[str, Scores]]:
    metrics = read_metrics(run)
    if _SPLITS.keys() & metrics.get(head.name, {}).keys():  # It is one of several questions.
        metrics = metrics[head.name]
    for name in (name for name in _SPLITS if name in metrics):
        if "intervals" in metrics[name]:
            yield name, metrics[name]
        elif scores := _scored_again(run / "eval" / f"{name}.tsv", head):
            yield name, scores


def _scored_again(path: Path, head: HeadSpec) -> Scores:
    """The papers' commands store each row's answer, and no interval."""
    lines = io.StringIO(path.read_text("utf-8") if path.is_file() else "")
    rows = csv.DictReader(lines, delimiter="\t")
    if not (own := [row for row in rows if row.get("head", head.name) == head.name]):
        return {}
    question, labels = head.question, {as_text_cell(label): label for label in head.labels}
    gold, predicted = (
        question.encode([labels[row[key]] if labels else float(row[key]) for row in own])
        for key in ("gold", "prediction")
    )
    predicted = predicted.astype(int) if labels else predicted
    intervals = assessment.intervals(question, gold, predicted)
    return question.score(gold, predicted) | {"examples": len(own), "intervals": intervals}


def _measured(split: str, scores: Mapping[str, Any], head: HeadSpec) -> Iterator[Measured]:
    for name in dict.fromkeys([scores.get("metric"), *head.question.metrics[:2]]):
        if name:
            title, ends = assessment.title_of(dict(scores), name), scores["intervals"][name]
            yield Measured(_SPLITS[split], scores["examples"], name, title, scores[name], ends)


def _pretrained(source: str | None) -> Pretrained:
    """Back through the runs that went on from one another."""
    for _ in range(_MOST_ANCESTORS):
        if not (run := run_of(source)) or not (config := read_config(run)):
            break
        source = (config.recipe or config.settings).get("bert_model")
        if source and (checksum := config.encoder.get("weights")):
            source = _folder_with(checksum, typed=source, run=run)
    if not source:
        return Pretrained()
    if Path(source).is_absolute():
        return _from_card(Path(source, CARD_FILE))
    name, at, revision = source.partition("@")
    name = presets.PRESETS[name].hub_name if name in presets.PRESETS else name
    known = (preset.licence for preset in presets.PRESETS.values() if preset.hub_name == name)
    return Pretrained(name, download.licence_of(name + at + revision) or next(known, None))


def _folder_with(checksum: str, *, typed: str, run: Path) -> str | None:
    """A run stores its encoder's folder as it was typed, and that may hold another model now."""
    for start in (*run.parents, Path.cwd()):
        folder = start / Path(typed).expanduser()
        weights = model_folder(folder) / WEIGHTS_FILE
        if weights.is_file() and files.file_sha256(weights) == checksum:
            return str(folder.resolve())
    return None


def _from_card(path: Path) -> Pretrained:
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    header = text.partition("\n---")[0] if text.startswith("---") else ""
    hub_name, licence = (
        found[1]
        if (found := re.search(rf"""(?m)^{key}: ["']?({form})["']?\s*$""", header))
        else None
        for key, form in (("base_model", r"\w[\w.-]*/[\w.-]+"), ("license", r"[\w.+-]+"))
    )
    return Pretrained(hub_name, licence)
