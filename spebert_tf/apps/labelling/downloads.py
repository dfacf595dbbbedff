"""The user's file with the labels in it."""

from collections.abc import Sequence
from pathlib import Path

from spebert_tf.apps.labelling.corpus import BLANK, GivenLabels
from spebert_tf.apps.labelling.project import Answer, Project
from spebert_tf.data.columns.names import GIVER
from spebert_tf.data.examples import Giver
from spebert_tf.data.questions.separators import SEPARATOR, spell_set
from spebert_tf.data.questions.spelling import label_key, parse_mark
from spebert_tf.data.tables.writing import distinct_names, row_writer

_Names = list[str] | None  # A row's labels, if it has an answer.


def write_labelled(path: Path, project: Project, guesses: Sequence[Answer | None]) -> None:
    """Every row and column of the file, and then `label` and `label_source`."""
    corpus, ours = project.corpus, ["label", GIVER]
    with project.lock:
        people, multi_label = _by_people(project), project.multi_label
        names = {guess: project.labels.names(guess) for guess in set(guesses) if guess is not None}
    has_lists = multi_label and path.suffix in (".jsonl", ".parquet")
    with row_writer(path, [*_own_names(project, ours), *ours], warn=False) as write:
        for number, (row, labels) in enumerate(zip(corpus.rows, people, strict=True), 1):
            text, source = corpus.text_at(number), Giver.PERSON.value
            if labels is None and text != BLANK and (guess := guesses[text]) is not None:
                labels, source = names[guess], Giver.GUESS.value
            if labels is None:
                write([*row.values, None, None])
            else:
                write(
                    [
                        *row.values,
                        labels if has_lists else _cell(project, labels, multi_label),
                        source,
                    ]
                )


def write_corrected(path: Path, project: Project, given: GivenLabels) -> None:
    """The file's rows as they were, but for the label cells that people have changed."""
    corpus, positions = project.corpus, project.corpus.columns.targets
    with project.lock:
        people, multi_label = _by_people(project), project.multi_label
        for number in range(1, len(people) + 1):
            if number not in given and project.is_from_file(corpus.text_at(number)):
                people[number - 1] = None  # A copy without a label stays so.
    # A label is written as the file has it elsewhere, which may be as a number or a class id.
    cells = {
        _keys(labels): [corpus.rows[number - 1].values[position] for position in positions]
        for number, labels in given.items()
    }
    none = _keys([project.labels.none_label])
    with row_writer(path, _own_names(project), warn=False) as write:
        for number, (row, labels) in enumerate(zip(corpus.rows, people, strict=True), 1):
            values = list(row.values)
            if labels is not None and (
                number not in given or _keys(labels) != _keys(given[number]) - none
            ):
                new = cells.get(_keys(labels)) or _new_cells(
                    project, labels, multi_label, row.values
                )
                for position, value in zip(positions, new, strict=True):
                    values[position] = value
            write(values)


def _by_people(project: Project) -> list[_Names]:
    """For each row. Copies keep their own labels from the file, until someone decides on them."""
    rows: list[_Names] = []
    for number in range(1, len(project.corpus.rows) + 1):
        text = project.corpus.text_at(number)
        answer = project.answers.get(text)
        if answer is not None and project.is_from_file(text):
            answer = project.given.get(number, answer)
        rows.append(None if answer is None else project.labels.names(answer))
    return rows


def _cell(project: Project, labels: list[str], multi_label: bool) -> str:
    if multi_label:
        return spell_set(labels)
    return labels[0] if labels else project.labels.none_label


def _new_cells(
    project: Project, labels: list[str], multi_label: bool, values: Sequence[object]
) -> list[object]:
    """For a set of labels that no row of the file has."""
    columns, names = project.corpus.columns, project.corpus.table.columns
    if len(columns.targets) == 1:
        separator = columns.separator or SEPARATOR
        plain = separator == SEPARATOR or not labels
        return [_cell(project, labels, multi_label) if plain else separator.join(labels)]
    if any(parse_mark(str(values[position])) is not None for position in columns.targets):
        return [int(label_key(names[position]) in _keys(labels)) for position in columns.targets]
    last = len(columns.targets) - 1  # The columns are a first label, a second and so on.
    return [*(labels + [""] * last)[:last], spell_set(labels[last:])]


def _keys(labels: Sequence[str]) -> frozenset[str]:
    return frozenset(map(label_key, labels))


def _own_names(project: Project, taken: Sequence[str] = ()) -> list[str]:
    columns = enumerate(project.corpus.table.columns, 1)
    return distinct_names([name or f"column_{n}" for n, name in columns], taken, "input_")
