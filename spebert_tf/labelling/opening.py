"""From the command's arguments to an open project, which goes on where it stopped."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.data import projects
from spebert_tf.data.languages import detect_language
from spebert_tf.inference.loading import load, located
from spebert_tf.inference.predictor import Predictor
from spebert_tf.labelling.corpus import Corpus
from spebert_tf.labelling.learner import Learner
from spebert_tf.labelling.project import Answer, Project
from spebert_tf.labelling.reading import GivenLabels, given_labels, open_file
from spebert_tf.labelling.review import open_review
from spebert_tf.labelling.session import Session
from spebert_tf.labelling.settings import READING, LabelSettings
from spebert_tf.labelling.store import Store
from spebert_tf.labelling.vectors import Vectors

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
    chosen = located(settings.bert_model) if settings.bert_model else earlier.get("bert_model")
    sample = [columns.texts_of(row) for row in table.sample()]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # Each of the two takes a second.
        loading = pool.submit(_load_encoder, chosen or earlier.get("encoder"), sample)
        corpus = Corpus(table, columns)
        given = given_labels(corpus, may_be_sets=not is_a_runs or settings.multi_label)
        encoder_name, encoder = loading.result()
    with encoder, contextlib.closing(Store(folder)) as store:
        stored = {"file": str(Path(file).absolute()), "bert_model": chosen, "encoder": encoder_name}
        with store.transaction():
            store.put_settings(stored | _kept_settings(settings, earlier, corpus, given))
        project = Project(store, corpus)
        with project.changing():
            _add_labels(project, settings)
            _add_given(project, given)
        _log.info("%s labels so far, kept in %s", f"{len(project.answers):,}", store.folder)
        if gone := len(corpus.texts) - corpus.texts_in_file:
            _log.warning("%d labelled texts are no longer in the file. Their labels are kept", gone)
        suspects = review.suspects(corpus) if review else None
        learner = Learner(project, Vectors(corpus, encoder, folder), first=list(suspects or ()))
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


def _add_given(project: Project, given: GivenLabels) -> None:
    """A decision on the page outranks the file. Copies that disagree get their commonest label."""
    ids = {
        names: project.labels.ids(names, revive=False) for names in dict.fromkeys(given.values())
    }
    votes: dict[int, collections.Counter[Answer]] = collections.defaultdict(collections.Counter)
    for row, names in given.items():
        votes[project.corpus.text_at(row)][ids[names]] += 1
    new = []
    is_row_a_label = project.settings["multi_label"] and all(len(names) == 1 for names in ids)
    for text, own in votes.items():
        answer, log = own.most_common(1)[0][0], project.log.get(text)
        if is_row_a_label:
            answer = tuple(sorted(set().union(*own)))
        if not log or (project.is_from_file(text) and log[-1].labels != answer):
            new.append((text, answer, "file"))
    project.decide(new)
