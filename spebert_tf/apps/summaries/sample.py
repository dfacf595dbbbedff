"""A labelled random sample of a table: reading it, finding its rows again, and weighing them."""

import collections
import contextlib
import dataclasses
import itertools
import random
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns.finding import Columns, TextColumns
from spebert_tf.data.datasets import read_labelled
from spebert_tf.data.examples import Split, text_key
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.base import Value
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.data.tables.cells import name_key, parse_number
from spebert_tf.data.tables.rows import Row, cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import shares

_MOST_MISSING = 0.05  # Of a sample's texts, which whoever labelled them may have corrected.
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_PICKED_DOUBT = 1e-4  # The chance that a random sample is refused.
_LEARNT_DOUBT = 0.2  # That the model's help is lost, though it learnt the sample's rows by chance.
ROW, LABEL = "row", "label"
STRATUM, STRATUM_ROWS = "stratum", "stratum_rows"  # In a sample that was drawn by group.


class Answer(NamedTuple):
    texts: tuple[str, ...]
    value: Value | None  # None if it was skipped.
    place: str  # For messages.
    cells: dict[str, str]  # Its other columns, by their names' keys.

    @property
    def stratum(self) -> tuple[str, int] | None:
        """Its name, and its size in the table."""
        if name_key(STRATUM_ROWS) not in self.cells:
            return None
        size = parse_number(self.cells[name_key(STRATUM_ROWS)])
        return self.cells.get(STRATUM, ""), int(size or 0)


class SampleRows(NamedTuple):
    """Shapes: n rows, K outputs, C columns: the labels, then any that the model lacks."""

    groups: np.ndarray  # [n]
    fits_none: np.ndarray  # [n], going by the model.
    outputs: np.ndarray  # [n, K]
    gold: np.ndarray  # [n, C], NaN in a row that was skipped.
    weights: np.ndarray  # [n], how many of the table's rows each stands for.
    is_learnt: bool = False  # The model may have been trained on them.

    @property
    def answered(self) -> np.ndarray:
        return np.asarray(~np.isnan(self.gold[:, 0]))

    def excess(self, own: np.ndarray, whole: np.ndarray, rows: int, doubt: float) -> np.ndarray:
        """The sign of each clear gap between facts of these rows, [n, F], and the table's sums."""
        weights = self.weights / self.weights.max()
        counts, size = (weights @ own).round().astype(int), round(weights.sum())
        rest = max(rows - size, 0)
        return shares.differences(counts, size, np.clip(whole - counts, 0, rest), rest, doubt)


@dataclasses.dataclass
class Sample:
    name: str
    answers: list[Answer]
    notes: list[str]
    is_drawn: bool  # By `--sample_file` or by the labelling page.
    is_watched: bool  # They are spot checks.
    blank_is_answer: bool
    # `locate` and `count_learnt` find these.
    rows: list[int] = dataclasses.field(default_factory=list)  # Each answer's.
    learnt: set[int] = dataclasses.field(default_factory=set)  # Of those.
    learnt_in_table: int | None = 0  # None if the model does not remember its texts.

    @property
    def labels(self) -> list[str]:
        values = (answer.value for answer in self.answers if answer.value is not None)
        given = (label for v in values for label in (v if isinstance(v, tuple) else [str(v)]))
        return list(dict.fromkeys(given))

    def rows_in(self, tally: Tally, names: Sequence[str]) -> SampleRows:
        """Those that are not blank. `names` are the columns' labels; a number has none."""
        kept = [(r, a) for r, a in zip(self.rows, self.answers, strict=True) if r in tally.sampled]
        if all(answer.value is None for _, answer in kept):
            raise SpebertError(f"Every labelled text of {self.name} is blank.")
        groups, fits_none, outputs = map(
            np.array, zip(*(tally.sampled[row] for row, _ in kept), strict=True)
        )
        gold, ids = np.zeros((len(kept), len(names) or 1)), {n: i for i, n in enumerate(names)}
        for own, (_, (_, value, _, _)) in zip(gold, kept, strict=True):
            if value is None or not names:
                own[:] = np.nan if value is None else value
            else:
                own[[ids[str(x)] for x in (value if isinstance(value, tuple) else [value])]] = 1
        total = int(tally.rows.sum())
        weights = self._weights([answer.stratum for _, answer in kept], total)
        rows = SampleRows(groups, fits_none, outputs, gold, weights)
        learnt = np.array([[row in self.learnt] for row, _ in kept])
        in_table = np.array([self.learnt_in_table])
        if self.learnt_in_table is None or rows.excess(learnt, in_table, total, _LEARNT_DOUBT) > 0:
            rows = rows._replace(is_learnt=True)
            self.notes.append(
                f"The model {'may have learnt' if self.learnt_in_table is None else 'learnt'} rows "
                f"of {self.name}, so the intervals rest on the labels alone, without its help."
            )
        return self._checked(rows, tally)

    def _weights(self, strata: Sequence[tuple[str, int] | None], total: int) -> np.ndarray:
        """However early the labelling stopped, each stratum's rows are a random sample of it."""
        counts = collections.Counter(stratum or ("", total) for stratum in strata)
        if abs((covered := sum(size for _, size in counts)) - total) > total / 1000:
            raise SpebertError(
                f"{self.name} was drawn by group, and its labelled rows stand for {covered:,} "
                f"texts, where the file has {total:,}. Label more of it, leave its other columns "
                "as they were, and give the file that it was drawn from."
            )
        return np.array([own[1] / counts[own] if own else total / len(strata) for own in strata])

    def _checked(self, rows: SampleRows, tally: Tally) -> SampleRows:
        """A random sample has about the same groups and predictions as the rest of the table."""
        sizes, total = tally.rows.sum(axis=1), int(tally.rows.sum())
        used, counts = np.flatnonzero(sizes), np.bincount(rows.groups, minlength=len(sizes))
        in_groups = rows.groups[:, None] == used
        is_picked = bool(rows.excess(in_groups, sizes[used], total, _PICKED_DOUBT).any())
        if is_picked and counts[used].all() and not self.answers[0].stratum:
            rows, is_picked = rows._replace(weights=sizes[rows.groups] / counts[rows.groups]), False
            self.notes.append(
                f"{self.name} has more than their part of some groups. It is weighed as a random "
                "sample of each group."
            )
        events = tally.events(rows.outputs, rows.fits_none)
        if not (rows.is_learnt and self.is_drawn):
            own, whole = (
                np.c_[events, rows.fits_none],
                np.r_[tally.given.sum(axis=0), tally.rows[:, 1].sum()],
            )
            is_picked |= bool(rows.excess(own, whole, total, _PICKED_DOUBT).any())
        if is_picked:
            raise SpebertError(
                f"{self.name} is not a random sample of the file: its groups or the model's "
                "answers to it differ from the rest by far more than chance. Draw one with "
                "--sample_file, and label that from the top."
            )
        empty = (rows.gold == 0).all(axis=1)
        if self.blank_is_answer and empty.mean() > 0.5 and events[empty].any(axis=1).mean() > 0.5:
            raise SpebertError(
                f"{empty.sum():,} rows of {self.name} have an empty cell, and the model finds "
                "a label for most of them. Write [] in those that were read and have no label."
            )
        return rows


def read_sample(
    source: str | Table, head: HeadSpec, settings: SummarySettings, *, like: Table, columns: Columns
) -> Sample:
    """Reads a table or a labelling project. `like` is the table that it was drawn from."""
    names = columns.text_names(like) or head.text_columns
    table, own = opened(source, like, settings, names)
    keys = [name_key(name) for name in table.columns]
    question = (head.file_layout or {}).get("question", LABEL)
    column = question if name_key(question) in keys else LABEL
    is_ours = keys[:1] == [ROW] and name_key(column) in keys
    cells = (cell_text(row.values[keys.index(name_key(column))]) for row in table.rows())
    if is_ours and not any(map(str.strip, cells)):
        raise SpebertError(f"{table.name} has no labels yet. Fill in its column {column!r}.")
    split = read_labelled(
        table,
        own,
        question=head.question,
        pair=head.is_pair,
        text_columns=names,
        file_layout=head.file_layout,
        label_column=settings.label_column or (column if is_ours else None),
        label_separator=settings.label_separator,
        drawn=name_key(STRATUM_ROWS) not in keys,
        machine_column=machine
        if (machine := settings.machine_column) and (table is like or name_key(machine) in keys)
        else None,
    )
    examples, is_drawn = split.examples, split.examples[0].is_random
    rows = {row.line: row for row in table.rows()}
    own_rows = {line: {ROW: str(n)} for n, line in enumerate(rows, 1) if table is like}
    values = {e.line: (e.texts, e.answer) for e in examples}
    if not is_drawn:
        last = max(example.line for example in examples if example.answer is not None)
        reached = [row for row in rows.values() if row.line < last]
        values = _skipped(split, reached, like, is_ours=is_ours) | values
    answers = [
        Answer(*values[line], table.place(line), _cells(keys, rows[line]) | own_rows.get(line, {}))
        for line in sorted(values)
    ]
    notes = []
    if not is_drawn and (unreached := _unreached([answer.value for answer in answers])):
        del answers[-unreached:]
        notes.append(f"The last {unreached:,} rows of {table.name} are taken to be unlabelled yet.")
    if skipped := sum(answer.value is None for answer in answers):
        notes.append(
            f"{skipped:,} rows among those labelled in {table.name} have no answer, and the "
            "intervals allow for any. Answer them to narrow the intervals."
        )
    cells = (cell for answer in answers for cell in answer.cells.values())
    blank_is_answer = head.question.several and not is_drawn and "[]" not in cells
    blank_is_answer &= not (split.layout and split.layout.questions)
    return Sample(table.name, answers, notes, is_drawn or is_ours, is_drawn, blank_is_answer)


def _skipped(
    split: Split, rows: Sequence[Row], like: Table, *, is_ours: bool
) -> dict[int, tuple[tuple[str, ...], Value | None]]:
    """By line, those of some rows that have a text and no answer. People skip the hard ones.

    A row that was joined to another of its text is none of them.
    """
    assert split.layout
    columns = Columns(tuple(map(tuple, split.layout.text_positions)))
    read = {example.line for example in split.examples}
    answered = {text_key(*example.texts) for example in split.examples if example.answer}
    labels = Columns((), tuple(split.layout.label_positions))
    skipped: dict[int, tuple[tuple[str, ...], Value | None]] = {
        row.line: (texts, None)
        for row in rows
        if row.line not in read
        and all(texts := columns.texts_of(row))
        and not (
            split.kind.several and text_key(*texts) in answered and all(labels.target_cells(row))
        )
        and tuple(map(cell_text, row.values)) != split.table.columns
    }
    if is_ours or len(skipped) <= len(read):
        return skipped
    size, whole = (sum(1 for _ in table.rows()) for table in (split.table, like))
    if size <= 0.9 * whole:
        return skipped
    # In a copy of the whole table they were never drawn, unless they lack only their tags.
    others = set(map(name_key, split.layout.questions if split.kind.several else ()))
    at = [index for index, name in enumerate(split.table.columns) if name_key(name) in others]
    drawn = {row.line for row in rows if any(cell_text(row.values[i]).strip() for i in at)}
    return {line: own for line, own in skipped.items() if line in drawn}


def opened(
    source: str | Table, like: Table, settings: TableSettings, names: TextColumns
) -> tuple[Table, TableSettings]:
    """The flags describe the whole file. They apply to a sample that is in the same form."""
    if source is like or source == like.name:
        return like, settings
    if not isinstance(source, str):
        return source, TableSettings()
    with contextlib.suppress(SpebertError):
        table = open_table(source, settings, trained_on=names)
        if table.columns[: len(like.columns)] == like.columns:
            return table, settings
    return open_table(source, TableSettings(), trained_on=names), TableSettings()


def _cells(keys: Sequence[str], row: Row) -> dict[str, str]:
    return {
        key: label_key(cell_text(value).strip())
        for key, value in zip(keys, row.values, strict=True)
    }


def _unreached(values: Sequence[Value | None]) -> int:
    """With several labels a row, an empty cell is an answer. A long last run of them is not."""
    filled = [index for index, value in enumerate(values, 1) if value != ()]
    if not filled:
        return 0
    run, usual = len(values) - filled[-1], (filled[-1] - len(filled) + 1) / (filled[-1] + 2)
    return run if run >= 5 and usual**run < 1e-4 else 0


def check_labels(sample: Sample, head: HeadSpec) -> None:
    if head.labels and sample.labels and set(head.labels).isdisjoint(sample.labels):
        theirs, ours = (some(map(excerpt, own), 4) for own in (sample.labels, head.labels))
        raise SpebertError(
            f"{sample.name} has none of the model's labels, but {theirs}. The model's are {ours}. "
            "Check --label_column."
        )


def _key(*texts: str) -> str:
    """What a text keeps through a spreadsheet, which may curl its quotes or put one before it."""
    return text_key(
        *(unicodedata.normalize("NFKC", t).translate(_STRAIGHT).lstrip("' ") for t in texts)
    )


def locate(sample: Sample, table: Table, columns: Columns, by: Sequence[int]) -> None:
    """Finds each answer's row. Of a text's copies, that is the one with the answer's number in
    `row`, or else a random one, with the answer's cells in the columns at `by` if it has them.

    A row is used once, so answers that were pasted in twice narrow no interval.
    """
    keys = [name_key(table.columns[position]) for position in by]
    copies: dict[str, dict[tuple[str, ...], list[int]]] = {
        _key(*answer.texts): collections.defaultdict(list) for answer in sample.answers
    }
    for number, row in enumerate(table.rows(), 1):
        if (found := copies.get(_key(*columns.texts_of(row)))) is not None:
            found[
                tuple(label_key(cell_text(row.values[position]).strip()) for position in by)
            ].append(number)
    missing = [answer for answer in sample.answers if not copies[_key(*answer.texts)]]
    if len(missing) > _MOST_MISSING * len(sample.answers):
        raise SpebertError(
            f"{sample.name} is not a sample of {table.name}: {len(missing):,} of its "
            f"{len(sample.answers):,} texts are not there, such as {excerpt(missing[0].texts[0])} "
            f"({missing[0].place}). Draw a random sample with --sample_file, and label that."
        )
    if missing:
        sample.notes.append(
            f"{len(missing):,} texts of the sample are not in {table.name}, and count as skipped. "
            f"The first is at {missing[0].place}."
        )
    chance, placed = random.Random(0), dict[int, Answer]()
    for answer in sample.answers:
        found = copies[_key(*answer.texts)]
        rows: Sequence[int] | None = found.get(tuple(answer.cells.get(key, "") for key in keys))
        rows = rows or [number for numbers in found.values() for number in numbers]
        stated = answer.cells.get(ROW, "").removesuffix(".0")[:20]
        if not rows:
            rows, answer = range(1, number + 1), answer._replace(value=None)
        elif stated.isdecimal() and int(stated) in rows:
            rows = [int(stated)]
        if (chosen := chance.choice(rows)) in placed:
            chosen = chance.choice([other for other in rows if other not in placed] or [chosen])
        if chosen not in placed or placed[chosen].value is None:
            placed[chosen] = answer
    if again := len(sample.answers) - len(placed):
        sample.notes.append(f"{again:,} rows of {sample.name} repeat others, and are left out.")
    sample.rows, sample.answers = list(placed), list(placed.values())


def count_learnt(sample: Sample, table: Table, columns: Columns, seen: Seen) -> None:
    """A sample that the model never saw as such has its part of the training rows, and no more."""
    if not seen.is_whole:
        sample.learnt_in_table = None
    elif seen.has([answer.texts for answer in sample.answers]).any():
        texts = map(columns.texts_of, table.rows())
        parts = iter(lambda: list(itertools.islice(texts, 20_000)), [])
        is_learnt = np.concatenate(list(map(seen.has, parts)))
        sample.learnt = {row for row in sample.rows if is_learnt[row - 1]}
        sample.learnt_in_table = int(is_learnt.sum())
