"""What `label --model_dir` reviews: a run's training file, and the suspects among its labels."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from spebert_tf.apps.labelling.corpus import Corpus
from spebert_tf.apps.labelling.settings import LabelSettings
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data import projects
from spebert_tf.data.columns.finding import Columns, Schema, find_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.examples import text_key
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.separators import read_set
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.models.stored.folder import read_folder
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import SUSPECTS_FILE


class Review(NamedTuple):
    folder: Path
    head: HeadSpec
    file: str  # What the run was trained on, which may be a project.
    settings: LabelSettings  # With the run's way of reading it.

    def open_file(self) -> tuple[Table, Columns]:
        layout, names = FileLayout.from_json(self.head.file_layout), self.head.text_columns
        table = open_table(self.file, self.settings, trained_on=names, layout=layout)
        schema = Schema(
            pair=self.head.is_pair,
            kind=type(self.head.question),
            label_column=self.settings.label_column,
            trained_on=names,
            layout=layout,
            separator=self.settings.label_separator,
            machine_column=self.settings.machine_column,
        )
        columns = find_columns(table, self.settings, schema)
        return table, dataclasses.replace(columns, raw_text=True)

    def suspects(self, corpus: Corpus) -> dict[int, tuple[str, ...]]:
        """The labels that the run suggests for each text, the most suspect first.

        They are found by their texts, because the file may have been sorted since.
        """
        form = TableSettings(encoding="utf-8", delimiter=",", quoting="csv", header_row=1)
        table, suspects = open_table(str(self.folder / SUSPECTS_FILE), form), {}
        index = {text_key(text): at for at, text in enumerate(corpus.texts)} | corpus.index
        for row in table.rows():
            cells = dict(zip(table.columns, map(cell_text, row.values), strict=True))
            # The list has an apostrophe before what a spreadsheet would run as a formula.
            keys = (text_key(text) for text in (cells["text"], cells["text"].removeprefix("'")))
            text = next((index[key] for key in keys if key in index), None)
            cell = cells["suggested"]
            cell = cell if cell in self.head.labels else cell.removeprefix("'")
            is_own = cells.get("question", self.head.name).lstrip("'") == self.head.name.lstrip("'")
            if is_own and text is not None and corpus.rows_of[text] and text not in suspects:
                suspects[text] = read_set(cell) if self.head.question.several else (cell,)
        return suspects


def open_review(file: str | None, settings: LabelSettings) -> Review:
    """`file` stands in for a training file that has moved."""
    folder = Path(str(settings.model_dir))
    config = read_config(folder)
    if config is None or not (folder / SUSPECTS_FILE).is_file():
        raise SpebertError(
            f"{folder} has no {SUSPECTS_FILE}. Give the folder of a finished `spebert train` run "
            "that learnt people's labels alone. To check a machine's, run `spebert label FILE`."
        )
    file = file or config.settings.get("train_file")
    if not file or not Path(file).exists():
        lost = f"{file} does not exist" if file else "This run was not trained on a file"
        raise SpebertError(f"{lost}. Name the training file: spebert label FILE --model_dir=RUN.")
    spec = read_folder(folder / "model")[0]
    head = spec.heads[0]
    if spec.together:
        named = {name_key(own.name): own for own in spec.heads if own.labels}
        if (key := name_key(settings.label_column or "")) not in named:
            listing = some(own.name for own in named.values())
            raise SpebertError(f"Choose the question to review with --label_column: {listing}.")
        head = named[key]
        if not (projects.is_project(file) or settings.project_dir):  # Each review is a project.
            place = Path(file).with_suffix(f".question{spec.heads.index(head) + 1}.labels")
            settings = dataclasses.replace(settings, project_dir=str(place))
    asked = next(iter((head.file_layout or {}).get("label_names", ())), "")
    if asked in (names := projects.question_names(file)):  # The run may have learnt only that one.
        file = str(projects.question_folder(file, names.index(asked)))
        settings = dataclasses.replace(settings, label_column=None)
    if head.question.by_topic and len((head.file_layout or {}).get("label_positions", ())) > 1:
        raise SpebertError(
            "The page reviews topics that stand in one column, as food:positive|service:negative, "
            f"and this run's file has several. {folder / SUSPECTS_FILE} lists the rows to check."
        )
    if not projects.is_project(file):
        settings = dataclasses.replace(
            settings.reading_as(config.settings),
            bert_model=settings.bert_model or (config.recipe or {}).get("bert_model"),
            multi_label=head.question.several,
        )
    return Review(folder, head, file, settings)
