"""The user's file with the labels in it: with more columns, or corrected in place."""

import codecs
import collections
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from spebert_tf.apps.labelling.corpus import BLANK, Corpus, GivenLabels
from spebert_tf.apps.labelling.project import Answer, Project
from spebert_tf.data.columns.names import DRAWN, FILLED, GIVER, RESERVED, of_question
from spebert_tf.data.examples import Giver
from spebert_tf.data.project_view import read_project
from spebert_tf.data.questions.separators import SEPARATOR, find_separator, spell_set
from spebert_tf.data.questions.spelling import label_key, list_items, parse_mark
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.data.tables.writing import as_text_cell, distinct_names, row_writer

_Names = list[str] | None  # A row's labels, if it has an answer.
_Changes = Mapping[int, Mapping[int, object]]  # The new cells, by line and then by column.
_ENDINGS = ("csv", "tsv", "xlsx", "jsonl", "parquet")
_MOST_IN_EXCEL = 32_767  # Characters in a cell.


def formats(project: Project) -> dict[str, Any]:
    """The file's `own` format, and the nearest that is `exact`. CSV changes the `guarded` cells."""
    cells = [cell for row in project.corpus.rows for cell in row.values if isinstance(cell, str)]
    guarded, own = sum(as_text_cell(cell) != cell for cell in cells), _own_format(project.corpus)
    exact = own or "csv"
    if guarded and exact in ("csv", "tsv"):
        exact = "xlsx" if max(map(len, cells)) <= _MOST_IN_EXCEL else "jsonl"
    return {"own": own, "exact": exact, "guarded": guarded}


def _own_format(corpus: Corpus) -> str | None:
    form, ending = corpus.table.grid.form.get("format"), Path(corpus.table.name).suffix[1:].lower()
    if {form, ending} <= {"csv", "tsv"}:
        return ending
    return form if form in _ENDINGS else None


def write_labelled(path: Path, each: Mapping[str, tuple[Project, Sequence[Answer] | None]]) -> Path:
    """Every row and column of the file, and then those with which it reads as the project does.

    `each` has each question's project and guesses, by a name that is empty for the only one.
    """
    ours = [
        c for name in each for c in ((name, of_question(name, GIVER)) if name else ("label", GIVER))
    ]
    first = next(iter(each.values()))[0]
    added = [_added_cells(project, guesses, path.suffix) for project, guesses in each.values()]
    is_filled = [bool(guesses or project.machine) for project, guesses in each.values()]
    filled = [of_question(name, FILLED) if name else FILLED for name in each]
    names = [*_own_names(first, [*ours, DRAWN, *filled]), *ours, DRAWN]
    with row_writer(path, [*names, *itertools.compress(filled, is_filled)], warn=False) as write:
        for row, *own in zip(first.corpus.rows, *added, strict=True):
            changed, answers, drawn = zip(*own, strict=True)
            changes = collections.ChainMap(*changed)
            cells = [changes.get(at, value) for at, value in enumerate(row.values)]
            cells += [*itertools.chain(*answers), max(drawn, key=("no", RESERVED, "yes").index)]
            write([*cells, *itertools.starmap(_filled, itertools.compress(answers, is_filled))])
    return path


def _filled(answer: object, giver: str | None) -> str | None:
    """A copy of a model's answer, as text. Only a row that has none is blank."""
    return None if giver in (None, Giver.PERSON) else cell_text(answer) or "[]"


def _added_cells(
    project: Project, guesses: Sequence[Answer] | None, ending: str
) -> Iterator[tuple[dict[int, object], tuple[object, str | None], str]]:
    """For each row: changes to its own cells, its answer and giver, and whether it was drawn."""
    corpus = project.corpus
    with project.lock:
        rows, multi_label = _by_people(project), project.multi_label
        view = read_project(project.store.folder)
        theirs = {text: project.machine_answer(text) for text in project.machine}
        given = {*(guesses or ()), *theirs.values()}
        names = {own: project.labels.names(own) for own in given if own is not None}
    marks: list[tuple[str | None, str]] = []
    for number, labels in enumerate(rows, 1):
        text, giver, drawn = corpus.text_at(number), None, "no"
        if labels is not None:
            giver = Giver.PERSON.value
        elif guesses and text != BLANK:
            rows[number - 1], giver = names[guesses[text]], Giver.GUESS.value
        elif (own := theirs.get(text)) is not None:
            rows[number - 1], giver = names[own], Giver.MACHINE.value
        if (giver or text in theirs) and corpus.keys[text] in view.held_out:
            drawn = RESERVED
        marks.append((giver, "yes" if number in view.sample or number in view.skipped else drawn))

    spell: Callable[[list[str]], object] = lambda own: _cell(project, own, multi_label)  # noqa: E731
    learnt = (own for own, mark in zip(rows, marks, strict=True) if mark == (Giver.PERSON, "no"))
    if multi_label and ending in (".jsonl", ".parquet"):
        spell = list
    elif multi_label and find_separator([spell_set(own) for own in learnt if own]) != SEPARATOR:
        spell = _json  # Else nothing would show that a text can have several labels, or none.
    for number, (labels, (giver, drawn)) in enumerate(zip(rows, marks, strict=True), 1):
        changes, text = {}, corpus.text_at(number)
        if (own := theirs.get(text)) and _keys(names[own]) != _keys(corpus.machine[text]):
            changes[corpus.columns.machine or 0] = spell(names[own])  # It has been renamed.
        yield changes, (None if labels is None else spell(labels), giver), drawn


def write_corrected(path: Path, project: Project, given: GivenLabels) -> Path:
    """In its own format, the file as it was, but for the cells that people have changed.

    Otherwise it is a plain table, and the path that is returned has "table" in its name.
    """
    corpus, changes = project.corpus, _changes(project, given)
    if corpus.original and path.suffix[1:] == _own_format(corpus):
        try:
            path.write_bytes(_in_place(corpus, *corpus.original, changes))
            return path
        except ValueError:  # Such as a label that the file's encoding lacks.
            pass
    path = path.with_stem(f"{path.stem}-table")
    with row_writer(path, _own_names(project), warn=False) as write:
        for line, values, _ in corpus.rows:
            write([changes.get(line, {}).get(at, value) for at, value in enumerate(values)])
    return path


def _changes(project: Project, given: GivenLabels) -> _Changes:
    corpus, positions = project.corpus, project.corpus.columns.targets
    with project.lock:
        people, multi_label = _by_people(project), project.multi_label
        decided = set(project.decided)
    # A label is written as the file has it elsewhere, which may be as a number or a class id.
    cells = {
        _keys(labels): [corpus.rows[number - 1].values[position] for position in positions]
        for number, labels in given.items()
    }
    # A blank would read as "not labelled", unless the file spells "none of these" so itself.
    if multi_label and len(positions) == 1:
        spelled = {cell_text(row.values[positions[0]]).strip() for row in corpus.rows}
        if "" not in spelled and not any(map(list_items, spelled)):
            cells.setdefault(_keys(()), ["[]"])
    none, changes = _keys([project.labels.none_label]), {}
    for number, ((line, values, _), labels) in enumerate(zip(corpus.rows, people, strict=True), 1):
        before = _keys(given[number]) - none if number in given else None
        if before == (None if labels is None else _keys(labels)):
            continue
        if before is None and corpus.text_at(number) not in decided:
            continue  # A copy without a label stays so.
        new: dict[int, object] = dict.fromkeys(positions)
        if labels is not None:
            own = cells.get(_keys(labels)) or _new_cells(project, labels, multi_label, values)
            new = dict(zip(positions, own, strict=True))
        if corpus.columns.giver is not None:
            new[corpus.columns.giver] = None if labels is None else Giver.PERSON.value
        changes[line] = {at: v for at, v in new.items() if cell_text(v) != cell_text(values[at])}
    return changes


def _in_place(corpus: Corpus, content: bytes, encoding: str | None, changes: _Changes) -> bytes:
    """Raises ValueError where it cannot be done."""
    form = corpus.table.grid.form
    if not any(changes.values()):
        return content
    if form["format"] == "xlsx":
        return _in_workbook(content, form["sheet"], changes)
    if encoding is None:
        raise ValueError("Parquet is written anew.")
    encoding = codecs.lookup(encoding).name.removesuffix("-sig").replace("ascii", "utf-8")
    if encoding in ("utf-16", "utf-32"):  # The byte order mark stays a part of the text.
        encoding += "-le" if content.startswith(codecs.BOM_UTF16_LE) else "-be"
    lines = io.StringIO(content.decode(encoding), newline="").readlines()
    starts = [row.line - 1 for row in corpus.rows]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        if cells := changes.get(start + 1):
            record = "".join(lines[start:end])
            if form["format"] == "jsonl":
                record = _in_object(record, {corpus.table.columns[i]: cells[i] for i in cells})
            else:
                record = _in_record(record, form["delimiter"], form["quoting"] != "none", cells)
            lines[start:end] = [record, *[""] * (end - start - 1)]
    return "".join(lines).encode(encoding)


def _in_record(record: str, delimiter: str, quoted: bool, cells: Mapping[int, object]) -> str:
    """`record` starts with a row of a delimited file."""
    enclosed = r'[ \xa0]*"(?:[^"]++|"")*+"[ \xa0]*|' if quoted else ""
    cell = re.compile(rf"{enclosed}(?:(?!{re.escape(delimiter)})[^\r\n])*+")
    start = int(record.startswith("\ufeff"))
    for column in range(max(cells) + 1):
        if column and not record.startswith(delimiter, start):  # The row is short.
            record = record[:start] + delimiter + record[start:]
        start += len(delimiter) if column else 0
        old = new = next(cell.finditer(record, start))[0]
        if column in cells:
            new = as_text_cell(cells[column])
            if quoted and (old.startswith('"') or '"' in new or delimiter in new):
                new = '"' + new.replace('"', '""') + '"'
            elif delimiter in new:
                raise ValueError("The file has no way to quote this label.")
            record = record[:start] + new + record[start + len(old) :]
        start += len(new)
    return record


def _in_object(record: str, cells: Mapping[str, object]) -> str:
    """`record` starts with a line of JSON."""
    decode, key = json.JSONDecoder(strict=False).raw_decode, r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*'
    missing, end = dict(cells), int(record.startswith("\ufeff"))
    while found := re.compile(key).match(record, end):
        name, start, end = decode(found[1])[0], found.end(), decode(record, found.end())[1]
        if name in cells:
            missing.pop(name, None)
            new = _json(cells[name])
            record, end = record[:start] + new + record[end:], start + len(new)
    if missing:
        raise ValueError("A label is no key of its line.")
    return record


def _in_workbook(content: bytes, sheet: str, changes: _Changes) -> bytes:
    """Edits the sheet's XML, since saving with openpyxl would lose charts and formulas' values."""
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    own, letters = book[sheet]._worksheet_path, openpyxl.utils.get_column_letter
    wanted = {f"{letters(at + 1)}{n}": new for n in changes for at, new in changes[n].items()}

    def replaced(cell: re.Match[str]) -> str:
        if cell["place"] not in wanted or re.search(r"<f\b", cell[0]):
            return cell[0]
        new, opening = wanted.pop(cell["place"]), re.sub(r'\st="\w*"', "", cell["opening"])
        if isinstance(new, int | float):
            return f'{opening} t="{"b" if isinstance(new, bool) else "n"}"><v>{+new}</v></c>'
        text = escape(re.sub("[\0-\x1f]", lambda m: f"_x{ord(m[0]):04X}_", cell_text(new)))
        return f'{opening} t="inlineStr"><is><t>{text}</t></is></c>' if text else f"{opening}/>"

    cell = r'(?s)(?P<opening><c\b[^>]*?\sr="(?P<place>\w+)"[^>]*?)(?:/>|>.*?</c>)'
    with zipfile.ZipFile(io.BytesIO(content)) as old, io.BytesIO() as result:
        xml = old.read(own).decode()
        for span in re.findall(r'<mergeCell\s+ref="(\w+:\w+)"', xml):
            if any(place in openpyxl.worksheet.cell_range.CellRange(span) for place in wanted):
                raise ValueError("A label's cell is merged.")
        xml = re.sub(cell, replaced, xml)
        if wanted:
            raise ValueError("A label's cell is missing, or holds a formula.")
        with zipfile.ZipFile(result, "w") as new:
            for entry in old.infolist():
                new.writestr(entry, xml if entry.filename == own else old.read(entry))
        return result.getvalue()


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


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
        separator, old = columns.separator or SEPARATOR, values[columns.targets[0]]
        if multi_label and list_items(cell_text(old)) is not None:
            return [_json(labels) if isinstance(old, str) else labels]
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
