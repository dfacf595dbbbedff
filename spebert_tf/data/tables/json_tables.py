"""Reads JSON and JSON Lines, and the tasks that Label Studio exports in them."""

import collections
import itertools
import json
import re
import statistics
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.rows import Grid, Hints, Row, cell_text, plain_value
from spebert_tf.data.tables.source import Source

OTHER_KEYS = "other_keys"  # The column that the rare keys of JSON rows share.
_MOST_RARE_KEYS = 100
_ANNOTATIONS = ("annotations", "completions")  # The second is the older name.
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)


def read_json(source: Source, hints: Hints, *, by_line: bool) -> Grid:
    """`by_line` is what the file's ending says. Many programs give either form the other's."""
    # One line may be a whole document, but not where JSON Lines opens with an object.
    are_rows = by_line and "".join(source.first_lines(1)).startswith("{")
    lines = source.lines(limits.MAX_LINE_CHARACTERS if are_rows else 2**62)
    filled = filter(None, map(str.strip, lines))
    first, second, *_ = [*itertools.islice(filled, 2), "", ""]
    if second:
        opens = first in ("[", "{") or (first[0] == "[" and second[0] in "{]")
        whole = first[0] + first[-1] in ("{}", "[]", '""') and second[0] == first[0]
        by_line = whole or (by_line and not opens and not first.endswith("],"))
    elif first:
        by_line = by_line and not re.match(r"\[\s*[{[]", first)
    return _read_lines(source) if by_line else _read_document(source, hints)


def _read_lines(source: Source) -> Grid:
    def items() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(source.lines(), 1):
            if line.strip():
                yield number, _parse_json(line.rstrip("\n"), source.name, number)

    return _json_grid(source, "JSON Lines", items, "line")


def _read_document(source: Source, hints: Hints) -> Grid:
    """Reads a list of rows, alone or under one key, or an object of columns."""
    limits.check_expansion(source.name, source.size, source.packed_size)
    with source.open() as file:
        blocks = iter(lambda: file.read(1 << 20), b"")
        items = sum(block.count(mark) for block in blocks for mark in (b"{", b"[", b",", b"\n"))
    limits.check_expansion(source.name, items * limits.OBJECT_BYTES, source.packed_size)
    document = _parse_json("".join(source.lines(2**62)), source.name, 1)
    if isinstance(document, dict):
        document = _unwrapped(document, hints)
    if not isinstance(document, list):
        raise SpebertError(f"{source.name} holds no table. It should be a list of objects.")
    return _json_grid(source, "JSON", lambda: enumerate(document, 1), "item")


def _unwrapped(document: dict[str, Any], hints: Hints) -> list[Any] | None:
    values = list(document.values())
    if _is_task(document):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if tables:
        return tables[0] if len(tables) == 1 else None
    if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values):
        named = any(map(hints.is_usual_name, document)) and not any(
            map(hints.is_usual_name, values[0])
        )
        if named or all(key.isdigit() for key in values[0]):  # By column, as pandas writes.
            document = {key: {name: c[key] for name, c in document.items()} for key in values[0]}
        return [{"index": key} | row for key, row in document.items()]
    return [document] if not any(isinstance(v, list | dict) for v in values) else None


def _parse_json(text: str, name: str, first_line: int) -> Any:
    if text.count("[") + text.count("{") > limits.MAX_JSON_DEPTH:
        depth = 0
        for token in _JSON_TOKEN.finditer(text):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if depth > limits.MAX_JSON_DEPTH:
                line = first_line + text.count("\n", 0, token.start())
                raise SpebertError(
                    f"{name}, line {line}: JSON is nested deeper than the limit of "
                    f"{limits.MAX_JSON_DEPTH}. Flatten it."
                )
    try:
        return json.loads(text, strict=False)
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", error)
        raise SpebertError(f"{name}, line {line}: this is not valid JSON ({reason}).") from error


def _json_grid(
    source: Source, description: str, items: Callable[[], Iterator[tuple[int, Any]]], unit: str
) -> Grid:
    counts: collections.Counter[str] = collections.Counter()
    kind, answers = None, dict[str, None]()
    for number, item in items():
        if _is_task(item):
            answers |= dict.fromkeys(_task_answers(item))
            item = _task_row(item, ())
        kind = kind or type(item)
        if type(item) is not kind or kind not in (dict, list, str):
            raise SpebertError(
                f"{source.name}, {unit} {number}: the rows must be all objects, all lists or all "
                "strings."
            )
        if kind is dict:
            counts.update(item.keys())
    form = {"format": "jsonl" if unit == "line" else "json"}
    if kind is list:
        return Grid(description, lambda: (Row(*item) for item in items()), None, unit, form)
    if kind is str:
        return Grid(
            description, lambda: (Row(n, [text]) for n, text in items()), ("text",), unit, form
        )
    # A column for each stray key would cost rows x keys, so many of them share one.
    least = max(counts.values(), default=0) / 100
    rare = {key for key, count in counts.items() if count < max(least, 2)}
    rare = rare if len(rare) > _MOST_RARE_KEYS and least > 0.01 else set()
    keys = [key for key in counts if key not in rare and key not in answers] + list(answers)

    def rows() -> Iterator[Row]:
        for number, item in items():
            item = _task_row(item, answers) if _is_task(item) else item
            rest = [{key: item[key] for key in item if key in rare} or None] if rare else []
            yield Row(number, [*map(item.get, keys), *rest])

    columns = (*keys, OTHER_KEYS) if rare else tuple(keys)
    return Grid(description, rows, columns, unit, form, answers=tuple(answers))


def _is_task(item: Any) -> bool:
    """Whether it is a row of Label Studio, which keeps the user's own cells under `data`."""
    if not isinstance(item, dict) or not isinstance(item.get("data"), dict):
        return False
    return item.keys() <= {"id", "data"} or bool(item.keys() & {*_ANNOTATIONS, "predictions"})


def _task_row(task: dict[str, Any], questions: Iterable[str]) -> dict[str, Any]:
    """What was imported under a question's name, such as an old label, is nobody's answer."""
    own = {"id": task.get("id"), **task["data"], **dict.fromkeys(questions)}
    return own | _task_answers(task) if questions else own


def _task_answers(task: dict[str, Any]) -> dict[str, Any]:
    """By question, the ground truth or else what most people said. A tie is no answer."""
    done = [a for key in _ANNOTATIONS for a in _objects(task, key) if not a.get("was_cancelled")]
    done = [annotation for annotation in done if annotation.get("ground_truth")] or done
    votes: dict[str, list[Any]] = collections.defaultdict(list)
    for result in (result for annotation in done for result in _objects(annotation, "result")):
        value = result.get("value")
        if isinstance(value, dict) and "start" not in value:  # A span is not about the whole text.
            for kind in value.keys() & {"choices", "taxonomy", "rating", "number"}:
                votes[str(result.get("from_name", "label"))].append(_task_cell(value[kind]))
    commonest = {name: statistics.multimode(own) for name, own in votes.items()}
    return {name: plain_value(own[0]) if len(own) == 1 else None for name, own in commonest.items()}


def _task_cell(value: Any) -> Hashable:
    """A number, a label or several. A taxonomy's label is a path."""
    if not isinstance(value, list):
        return value if isinstance(value, int | float) else cell_text(value)
    paths = (path if isinstance(path, list) else [path] for path in value)
    labels = sorted(" > ".join(map(cell_text, path)) for path in paths)
    return labels[0] if len(labels) == 1 else tuple(labels)


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
