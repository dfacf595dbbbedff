"""From the command's arguments to an open project, which goes on where it stopped."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from spebert_tf.apps.labelling.corpus import Corpus, GivenLabels, open_file
from spebert_tf.apps.labelling.file_labels import add_given, forget_given
from spebert_tf.apps.labelling.learner import BackgroundLearner
from spebert_tf.apps.labelling.project import Project
from spebert_tf.apps.labelling.review import open_review
from spebert_tf.apps.labelling.session import Session
from spebert_tf.apps.labelling.settings import READING, LabelSettings
from spebert_tf.apps.labelling.store import Store
from spebert_tf.apps.labelling.vectors import CorpusVectors
from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data import projects
from spebert_tf.data.languages import detect_language
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.inference.loading import load, located
from spebert_tf.inference.predictor import Predictor

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_session(file: str | None, settings: LabelSettings) -> Iterator[Session]:
    """`file` may be a project's folder too."""
    review = open_review(file, settings) if settings.model_dir else None
    if review:
        file, settings = review.file, review.settings
    if not file:
        raise SpebertError("Give the file to label, or a run to review with --model_dir.")
    if projects.is_project(file):
        file, settings = _as_last_opened(file, settings)
    is_a_runs = review is not None and file == review.file
    table, columns = review.open_file() if review and is_a_runs else open_file(file, settings)
    folder = _project_folder(file, settings)
    earlier = projects.read_project(folder).settings if projects.is_project(folder) else {}
    if earlier and not settings.project_dir:
        _check_same_file(Path(file), Path(earlier["file"]), folder)
    are_sets = settings.multi_label or earlier.get("cells_are_sets", False)
    chosen = located(settings.bert_model) if settings.bert_model else earlier.get("bert_model")
    sample = [columns.texts_of(row) for row in table.sample()]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # Each of the two takes a second.
        loading = pool.submit(_load_encoder, chosen or earlier.get("encoder"), sample)
        corpus = Corpus(table, columns)
        may_be_sets = not is_a_runs or settings.multi_label
        given = corpus.given_labels(LabelSet if are_sets else None if may_be_sets else Label)
        encoder_name, encoder = loading.result()
    with encoder, contextlib.closing(Store(folder)) as store:
        files.keep_private(folder, like=[Path(file)])
        stored = {"file": str(Path(file).absolute()), "bert_model": chosen, "encoder": encoder_name}
        stored |= _kept_settings(settings, earlier, corpus, given)
        stored |= _label_reading(settings, earlier, corpus, are_sets=are_sets)
        outdated = _outdated(store, corpus, stored, earlier) if earlier else None
        with store.transaction():
            if outdated:
                forget_given(store, outdated)
            store.put_settings(stored)
        project = Project(store, corpus)
        with project.changing():
            _add_labels(project, settings)
            add_given(project, given)
        _log.info("%s labels so far, kept in %s", f"{len(project.answers):,}", store.folder)
        if gone := len(corpus.texts) - corpus.texts_in_file:
            _log.warning("%d labelled texts are no longer in the file. Their labels are kept", gone)
        suspects = review.suspects(corpus) if review else None
        learner = BackgroundLearner(
            project, CorpusVectors(corpus, encoder, folder), first=list(suspects or ())
        )
        learner.start()
        with contextlib.closing(Session(learner, given, suspects)) as session:
            yield session


def _as_last_opened(folder: str, settings: LabelSettings) -> tuple[str, LabelSettings]:
    stored = projects.read_project(folder).settings
    return stored["file"], dataclasses.replace(
        settings.reading_as(stored["reading"]), project_dir=folder
    )


def _project_folder(file: str, settings: LabelSettings) -> Path:
    if settings.project_dir:
        return Path(settings.project_dir)
    if not (Path(file).is_file() or Path(file).is_dir()):
        raise SpebertError("Give --project_dir, the folder in which to keep the labels.")
    return Path(file).with_suffix(".labels")


def _check_same_file(file: Path, earlier: Path, folder: Path) -> None:
    """Files whose names differ only in their endings have the same default folder."""
    for other in (earlier, folder.with_name(earlier.name)):
        if other.name != file.name and other.exists() and not other.samefile(file):
            raise SpebertError(
                f"{folder} holds the labels of {other.name}. Give {file.name} a --project_dir of "
                f"its own, or pass --project_dir={folder} if it has the same texts."
            )


def _label_reading(
    settings: LabelSettings, earlier: Mapping[str, Any], corpus: Corpus, *, are_sets: bool
) -> dict[str, Any]:
    """A column that is merely not found any more, as when its gaps are filled, still counts."""
    names = [corpus.table.columns[position] for position in corpus.columns.targets]
    is_stated = names or settings.label_column
    return {
        "label_columns": names if is_stated else earlier.get("label_columns"),
        "cells_are_sets": are_sets,
    }


def _outdated(
    store: Store, corpus: Corpus, now: Mapping[str, Any], earlier: Mapping[str, Any]
) -> projects.Stored | None:
    """What is stored, if the labels that it has from the file came from other columns."""

    def is_new(*flags: str) -> bool:
        return any(now["reading"][flag] != earlier["reading"].get(flag) for flag in flags)

    names = [list(joined) for joined in now["text_columns"]]
    if names != earlier["text_columns"] or is_new("text_column", "text_pair_column", "sheet"):
        stored = store.read()
        keys = {decision.key for decision in stored.decisions}
        if 2 * len(keys - corpus.index.keys()) > len(keys):
            if any(decision.source != "file" for decision in stored.decisions):
                raise SpebertError(
                    f"{store.folder} holds labels for the texts of another column or sheet. To go "
                    f"on with those, run `spebert label {store.folder}`. For these, give a new "
                    "--project_dir."
                )
            return stored
    columns, before = now["label_columns"], earlier.get("label_columns")
    has_moved = columns != before and (before is not None or not columns)
    are_sets_now = now["cells_are_sets"] and not earlier.get("cells_are_sets")
    is_split_anew = corpus.columns.targets and (are_sets_now or is_new("label_separator"))
    return store.read() if has_moved or is_split_anew else None


def _load_encoder(name: str | None, sample: list[tuple[str, ...]]) -> tuple[str, Predictor]:
    name = name or ("minilm" if detect_language(sample) == "en" else "multilingual-minilm")
    return name, load(name)


def _kept_settings(
    settings: LabelSettings, earlier: Mapping[str, Any], corpus: Corpus, given: GivenLabels
) -> dict[str, Any]:
    """A flag about the labels that is left out keeps the value that it last had."""
    names = itertools.chain((name for name, _ in settings.described_labels()), *set(given.values()))
    none_as_spelled = next((name for name in names if name.lower() == "none"), "none")
    return {
        "reading": {name: getattr(settings, name) for name in READING},
        "text_columns": corpus.columns.text_names(corpus.table),
        "is_pair": len(corpus.columns.texts) == 2,
        "multi_label": settings.multi_label or earlier.get("multi_label", False),
        "none_label": settings.none_label or earlier.get("none_label", none_as_spelled),
        "seed": earlier.get("seed", settings.seed),
    }


def _add_labels(project: Project, settings: LabelSettings) -> None:
    for name, description in settings.described_labels():
        for label_id in project.labels.ids([name], revive=False):
            entry = project.labels.entries[label_id]
            if description and entry.in_use and not entry.description:
                project.labels.edit(entry, entry.name, description)
