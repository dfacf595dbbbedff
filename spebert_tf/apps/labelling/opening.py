"""From the command's arguments to an open project, which goes on where it stopped."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from spebert_tf.apps.labelling import machine
from spebert_tf.apps.labelling.corpus import Corpus, GivenLabels, columns_of, open_file
from spebert_tf.apps.labelling.encoders import Rivals, first_encoder
from spebert_tf.apps.labelling.learner import BackgroundLearner
from spebert_tf.apps.labelling.project import Answer, Project
from spebert_tf.apps.labelling.questionnaire import Questionnaire
from spebert_tf.apps.labelling.review import open_review
from spebert_tf.apps.labelling.session import Session
from spebert_tf.apps.labelling.settings import READING, LabelSettings
from spebert_tf.apps.labelling.store import Store
from spebert_tf.apps.labelling.vectors import CorpusVectors
from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data import project_view, projects
from spebert_tf.data.columns.finding import has_column
from spebert_tf.data.languages import detect_language
from spebert_tf.data.opening import open_table
from spebert_tf.data.questionnaire import named_questions
from spebert_tf.data.questions.aspects import name_aspects
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.spelling import (
    Wording,
    described_labels,
    described_questions,
    label_key,
)
from spebert_tf.data.tables.cells import name_key
from spebert_tf.inference.loading import load, located
from spebert_tf.inference.predictor import Predictor

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_questions(file: str | None, settings: LabelSettings) -> Iterator[Questionnaire]:
    """A session for each of the project's questions, of which `--questions` may add some."""
    is_folder = bool(file and projects.is_project(file))
    folder = (
        file
        and not settings.model_dir
        and (Path(file) if is_folder else _project_folder(file, settings))
    )
    given = {own.name: own for own in described_questions(settings.questions or "")}
    if file and folder and "," in (settings.label_column or "") and not settings.multi_label:
        given = _in_columns(file, folder, settings) | given
    if not (file and folder and (given or projects.question_names(folder))):
        with open_session(file, settings) as session:
            yield Questionnaire({"": session})
        return
    if is_folder:
        file, settings = _as_last_opened(file, settings)
    names, is_adopted = _names(folder, given, settings)
    sessions: dict[str, Session] = {}
    vectors: list[CorpusVectors] = []
    with contextlib.ExitStack() as stack:
        for index, name in enumerate(names):
            own = dataclasses.replace(settings, project_dir=settings.project_dir and str(folder))
            if index or not is_adopted:
                own = dataclasses.replace(
                    own, labels=None, multi_label=False, label_column=None, machine_column=None
                )
            if index:
                first = sessions[names[0]].project
                text = ",".join(str(position + 1) for position in first.corpus.columns.texts[0])
                place = str(projects.question_folder(folder, index))
                own = dataclasses.replace(
                    own, project_dir=place, seed=first.settings["seed"], text_column=text
                )
            if name in given:
                labels, several = given[name].labels or own.labels, given[name].several
                own = dataclasses.replace(
                    own, labels=labels, multi_label=own.multi_label or several
                )
            among = (name, names) if index or not is_adopted else ("", [])
            sessions[name] = stack.enter_context(open_session(file, own, among, vectors))
            if name not in projects.question_names(folder):
                stored = {"format_version": projects.QUESTIONS_VERSION, "names": list(sessions)}
                files.write_json(
                    folder / projects.QUESTIONS_FILE, stored | {"is_adopted": is_adopted}
                )
        yield Questionnaire(sessions)


def _in_columns(file: str, folder: Path, settings: LabelSettings) -> dict[str, Wording]:
    """The questions that --label_column names, as in `train`, unless a project pools them."""
    if projects.is_project(folder) and not projects.question_names(folder):
        return {}
    table = open_table(file, settings, plain_text=True)
    names = named_questions(table, TrainSettings(label_column=settings.label_column))
    return {name: Wording(name, "", several=False) for name in names}


def _names(
    folder: Path, given: Mapping[str, Wording], settings: LabelSettings
) -> tuple[list[str], bool]:
    """The questions, and whether the first began as a project's only one, and is read as that was.

    It takes the name of the question that has most of its labels, or else "label".
    """
    names, is_adopted = projects.question_names(folder), False
    if names:
        is_adopted = files.read_json(folder / projects.QUESTIONS_FILE)["is_adopted"]
    elif settings.labels or projects.is_project(folder):
        view = project_view.read_project(folder) if projects.is_project(folder) else None
        known = {label_key(e.name) for e in view.labels} if view else set()
        known |= {label_key(name) for name, _ in settings.described_labels()}
        columns = (view and view.settings.get("label_columns")) or []

        def is_it(own: Wording) -> bool:
            shared = known & {label_key(name) for name, _ in described_labels(own.labels)}
            return [own.name] == columns or 2 * len(shared) > len(known)

        names = [next((name for name, own in given.items() if is_it(own)), "label")]
        is_adopted = True
    if not is_adopted and (settings.labels or settings.multi_label or settings.machine_column):
        raise SpebertError(
            "With several questions, give each one's labels in --questions, as 'topic: a,b; "
            "tags[]: c,d'. A machine's answers go in columns such as topic.machine_label."
        )
    for name in given:
        if twin := next(
            (own for own in names if own != name and name_key(own) == name_key(name)), None
        ):
            raise SpebertError(f"{folder} has a question {twin!r}. Spell it so in --questions.")
    if len(names := list(dict.fromkeys([*names, *given]))) < 2:
        raise SpebertError("--questions needs two or more. For one, give --labels.")
    return names, is_adopted


@contextlib.contextmanager
def open_session(
    file: str | None,
    settings: LabelSettings,
    among: tuple[str, Sequence[str]] = ("", ()),
    vectors: list[CorpusVectors] | None = None,
) -> Iterator[Session]:
    """`file` may be a project's folder too. `among` and `vectors` are for one of several."""
    review = open_review(file, settings) if settings.model_dir else None
    if review:
        file, settings = review.file, review.settings
    if not file:
        raise SpebertError("Give the file to label, or a run to review with --model_dir.")
    if projects.is_project(file):
        file, settings = _as_last_opened(file, settings)
    is_a_runs = review is not None and file == review.file
    table, columns = (
        review.open_file() if review and is_a_runs else open_file(file, settings, among)
    )
    folder = _project_folder(file, settings)
    view = project_view.read_project(folder) if projects.is_project(folder) else None
    earlier = view.settings if view else {}
    if earlier and not settings.project_dir:
        _check_same_file(Path(file), Path(earlier["file"]), folder)
    theirs = earlier.get("reading", {}).get("machine_column")
    if theirs and not (settings.machine_column or is_a_runs) and has_column(table, theirs):
        settings = dataclasses.replace(settings, machine_column=theirs)  # Or spot checks show it.
        columns = columns_of(table, settings, among)
    are_sets = settings.multi_label or earlier.get("cells_are_sets", False)
    chosen = located(settings.bert_model) if settings.bert_model else earlier.get("bert_model")
    sample = [columns.texts_of(row) for row in table.sample()]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # Each of the two takes a second.
        loading = pool.submit(_load_encoder, chosen or earlier.get("encoder"), sample, settings)
        corpus = Corpus(table, columns, raw_text=settings.raw_text)
        corpus.keep_keys(view.keys if view else ())
        corpus.keep_original(settings.encoding)
        may_be_sets = not is_a_runs or settings.multi_label
        given = corpus.given_labels(LabelSet if are_sets else None if may_be_sets else Label)
        of_encoder, encoder = loading.result()
    with encoder, contextlib.ExitStack() as others, contextlib.closing(Store(folder)) as store:
        files.keep_private(folder, like=[Path(file)])
        stored = {"file": str(Path(file).absolute()), "bert_model": chosen, **of_encoder}
        stored |= _kept_settings(settings, earlier, corpus, given)
        stored |= _label_reading(settings, earlier, corpus, are_sets=are_sets)
        outdated = _outdated(store, corpus, stored, earlier) if earlier else None
        with store.transaction():
            if outdated:
                _forget_given(store, outdated)
            store.put_settings(stored)
        project = Project(store, corpus)
        with project.changing():
            _add_labels(project, settings)
            _add_given(project, given)
            machine.take_answers(project)
        _log.info("%s labels so far, kept in %s", f"{len(project.answers):,}", store.folder)
        _log.info("The encoder is %s", stored["encoder"])
        if gone := len(corpus.texts) - corpus.texts_in_file:
            _log.warning("%d labelled texts are no longer in the file. Their labels are kept", gone)
        suspects = review.suspects(corpus) if review else None

        @functools.cache
        def vectors_of(name: str) -> CorpusVectors:
            own = (
                encoder
                if name == stored["encoder"]
                else others.enter_context(load(name, raw_text=True))
            )
            return CorpusVectors(corpus, own, folder, vectors)

        learner = BackgroundLearner(
            project,
            vectors_of(stored["encoder"]),
            Rivals(project, vectors_of),
            first=list(suspects or ()),
        )
        learner.start()
        with contextlib.closing(Session(learner, given, suspects)) as session:
            yield session


def _as_last_opened(folder: str, settings: LabelSettings) -> tuple[str, LabelSettings]:
    stored = project_view.read_project(folder).settings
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


def _load_encoder(
    name: str | None, sample: list[tuple[str, ...]], settings: LabelSettings
) -> tuple[dict[str, Any], Predictor]:
    """With what the project stores of it."""
    labels = len(list(settings.described_labels()))
    stored = {"encoder": name} if name else first_encoder(detect_language(sample), labels)
    return stored, load(stored["encoder"], raw_text=True)  # The corpus cleans its texts.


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
        "multi_label": settings.multi_label
        or earlier.get("multi_label", name_aspects(n for n, _ in settings.described_labels())),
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
    as_before, ids = _meant_as_before(project, given), {}
    for names in dict.fromkeys(given.values()):
        plain = project.labels.ids([n for n in names if n not in as_before], revive=False)
        ids[names] = tuple(sorted({*plain, *(as_before[n] for n in names if n in as_before)}))
    project.given = {row: ids[names] for row, names in given.items()}
    votes: dict[int, collections.Counter[Answer]] = collections.defaultdict(collections.Counter)
    for row, answer in project.given.items():
        votes[project.corpus.text_at(row)][answer] += 1
    if project.corpus.columns.targets:  # A label may have been cleared in the file.
        had = (text for text, log in project.log.items() if any(d.source == "file" for d in log))
        if cleared := [text for text in had if text not in votes and project.corpus.rows_of[text]]:
            project.forget_given(cleared)
    new, outranked = [], []
    is_row_a_label = project.settings["multi_label"] and all(len(names) == 1 for names in ids)
    for text, own in votes.items():
        answer, log = own.most_common(1)[0][0], project.log.get(text)
        if is_row_a_label:
            answer = tuple(sorted(set().union(*own)))
        if not log or (project.is_from_file(text) and log[-1].labels != answer):
            new.append((text, answer, "file"))
        elif project.corpus.columns.giver is not None and not project.has_had(text, answer):
            outranked.append(project.corpus.rows_of[text][0])
    project.decide(new)
    if outranked:
        _log.warning(
            "The labels of rows %s were changed in the file, but those given on the page stand. "
            "Change them there too, or give a new --project_dir.", some(outranked, 20),
        )  # fmt: skip


def _meant_as_before(project: Project, given: GivenLabels) -> dict[str, int]:
    """A name that several labels have had means the one that its rows got from the file before."""
    labels = project.labels
    namesakes = labels.namesakes(set(itertools.chain(*set(given.values()))))
    if not namesakes:
        return {}
    votes: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for row, names in given.items():
        log = project.log.get(project.corpus.text_at(row), [])
        earlier = next((each.labels for each in reversed(log) if each.source == "file"), None)
        had = set(map(labels.successor, earlier or ()))
        for name in namesakes.keys() & names:
            votes[name].update(own for own in namesakes[name] if labels.successor(own) in had)
    return {name: own.most_common(1)[0][0] for name, own in votes.items() if own}


def _forget_given(store: Store, stored: projects.Stored) -> None:
    """A label goes too if only the file used it, and nobody has edited it."""
    by_file: set[int] = set()
    by_people: set[int | None] = {entry.merged_into for entry in stored.labels.values()}
    for decision in stored.decisions:
        if decision.source == "file":
            by_file.update(decision.labels or ())
        else:
            by_people.update(decision.labels or ())
    unused = (stored.labels[each] for each in by_file if each not in by_people)
    store.remove_file_labels(e.id for e in unused if e.in_use and not e.description)
