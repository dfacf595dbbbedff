"""`spebert ask`, from a file's rows to the same rows with an LLM's labels."""

import collections
import dataclasses
import heapq
import itertools
import logging
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import anyio
import anyio.from_thread

from spebert_tf.apps.ask.prompt import Prompt, Prompts, estimated_tokens
from spebert_tf.apps.ask.settings import AskSettings
from spebert_tf.apps.ask.store import AnswerStore, open_answers
from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, excerpt, require, shortened, some, suggestion
from spebert_tf.core.progress import progress_bar
from spebert_tf.data import project_view, projects
from spebert_tf.data.columns.finding import Schema, find_columns
from spebert_tf.data.columns.names import MACHINE, of_question
from spebert_tf.data.examples import text_key
from spebert_tf.data.lists import table_of
from spebert_tf.data.opening import check_apart, open_table
from spebert_tf.data.questions.separators import spell_set
from spebert_tf.data.questions.spelling import is_blank, parse_mark
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.rows import HEADER, Row, cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import distinct_names, row_writer

_log = logging.getLogger(__name__)
_FIRST_REPLIES = 100  # If none of so many is a label, the rest are not worth paying for.
_Answered = Iterator[tuple[Row, list[Any] | None]]


@dataclasses.dataclass
class Counts:
    """The reference explains each."""

    rows: int = 0
    selected: int = 0
    truncated: int = 0
    labelled: int = 0
    invalid: int = 0
    failed: int = 0
    new_texts: int = 0
    estimated_tokens: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


def ask(data: str | os.PathLike[str] | Iterable[str], **flags: Any) -> dict[str, Any]:
    """Has an LLM label some texts, as `spebert ask` does.

    Args:
        data: a file's name, a labelling project's, or a list of texts.
        flags: the command's flags. `labels` may also be a list, or a dict of descriptions.

    Returns:
        The counts of rows and tokens. Without `output_file`, `machine_label` lists each row's
        answer, or None, as `NAME.machine_label` does for each of several questions. With
        `dry_run`, `messages` is the first request.

    Raises:
        SpebertError: for a fault in the settings, the file or the server.
    """
    known = [option.name for option in AskSettings.options()]
    for name in flags.keys() - set(known):
        raise SpebertError(f"ask has no argument {name}.{suggestion(name, known)}")
    described = None
    if not isinstance(labels := flags.get("labels"), str | None):
        pairs = labels.items() if isinstance(labels, Mapping) else ((n, "") for n in labels)
        described = [(str(name), about or "") for name, about in pairs]
        flags["labels"] = ",".join(name for name, _ in described)
    settings = AskSettings(**flags)
    if not isinstance(data, str | os.PathLike):
        return ask_table(table_of(data, None, needs_labels=False), settings, described=described)
    with files.as_private_as([Path(data).expanduser()]):
        return ask_table(os.path.expanduser(data), settings, described=described)


def ask_table(
    source: str | Table,
    settings: AskSettings,
    *,
    described: list[tuple[str, str]] | None = None,
    prints: bool = False,
) -> dict[str, Any]:
    """`described` stands for `settings.labels`. With `prints`, stdout is the default output."""
    project = _project(source, settings)
    table, settings = _opened(source, settings, project)
    several = project_view.read_questions(project.folder) if project else {}
    prompt: Prompt | Prompts
    if settings.questions or several:
        prompt = Prompts.of(settings, several)
        added = {of_question(name, MACHINE): own for name, own in prompt.each.items()}
    else:
        added = {MACHINE: (prompt := Prompt.of(settings, project, described))}
    asked, counts = Selection(table, settings), Counts()
    for own in added.values():
        _log.info("Labels: %s", some(map(excerpt, own.labels)))
    question = [settings.base_url, settings.llm_model, prompt.messages(["", ""])]
    with open_answers(question) as store:
        _queue(asked, prompt, store, counts)
        if settings.dry_run:
            _, texts, key = next(store.waiting(), ("", ["..."], ""))
            return vars(counts) | {"messages": prompt.messages(texts, key)}
        if counts.new_texts:
            _log.info(
                "Asking %s at %s about %s texts: about %s tokens", settings.llm_model,
                settings.base_url, f"{counts.new_texts:,}", f"{counts.estimated_tokens:,}",
            )  # fmt: skip
            # On a thread of its own, because a notebook has an event loop already.
            with anyio.from_thread.start_blocking_portal() as portal:
                portal.call(_ask_waiting, settings, prompt, store, counts)
        answered, listed = _answered(asked, store, counts), {}
        answered = (
            (row, [None] * len(added) if own is None else own if len(added) > 1 else [own])
            for row, own in answered
        )
        if settings.output_file or prints:
            _write(settings.output_file, asked.table, answered, added)
        else:
            columns = zip(*(own or () for _, own in answered), strict=True)
            for name, own in added.items():
                listed[name] = [a if own.several else a and a[0] for a in next(columns, ())]
    _log_counts(counts, settings)
    return vars(counts) | listed


def _project(source: str | Table, settings: AskSettings) -> project_view.ProjectView | None:
    if settings.project_dir and not projects.is_project(settings.project_dir):
        raise SpebertError(f"--project_dir={settings.project_dir} is not a labelling project.")
    folders: list[str | Path] = [settings.project_dir] if settings.project_dir else []
    if (
        isinstance(source, str)
        and projects.is_project(source)
        and (settings.labels or settings.questions)
    ):
        raise SpebertError(f"{source} is a labelling project, so it needs no --labels.")
    if isinstance(source, str) and not (settings.labels or settings.questions):
        folders += [source, os.path.splitext(source)[0] + ".labels"]
    return next(map(project_view.read_project, filter(projects.is_project, folders)), None)


def _opened(
    source: str | Table, settings: AskSettings, project: project_view.ProjectView | None
) -> tuple[Table, AskSettings]:
    """A project's own file is read as the project reads it."""
    if isinstance(source, Table):
        return source, settings
    if projects.is_project(source):
        source = str(project_view.read_project(source).settings["file"])
    if project and Path(source).resolve() == Path(project.settings["file"]).resolve():
        earlier = project.settings["reading"].items()
        unset = {o.name for o in settings.options()} - settings.asked()
        settings = dataclasses.replace(settings, **{k: v for k, v in earlier if k in unset and v})
    check_apart(settings.output_file, source)
    return open_table(source, settings, plain_text=True), settings


class Selection:
    """A table's rows, each with its texts if it is to be asked about."""

    def __init__(self, table: Table, settings: AskSettings) -> None:
        self.table, self.settings = table, settings
        self._columns = find_columns(table, settings, Schema())
        self._is_accepted = _acceptance(table) if settings.only_unaccepted else lambda row: False
        _log.info(
            "Reading %s (%s); %s", table.name, table.description, self._columns.describe(table)
        )
        self._highest_draw = 1.0
        if settings.max_rows:  # The lowest draws, so that a larger sample holds a smaller one.
            draws = (draw for _, texts, draw in self._drawn() if texts)
            self._highest_draw = max(heapq.nsmallest(settings.max_rows, draws), default=0)

    def _drawn(self) -> Iterator[tuple[Row, tuple[str, ...], float]]:
        generator = random.Random(f"ask {self.settings.seed}")  # Unlike any other command's.
        drawn = self._columns.drawn
        for row in self.table.rows():
            texts = self._columns.texts_of(row)
            is_left = all(map(is_blank, texts)) or self._is_accepted(row)
            # Spot checks come first. The LLM can be measured only on those that it has answered.
            is_check = drawn is not None and bool(parse_mark(cell_text(row.values[drawn])))
            yield row, () if is_left else texts, generator.random() - is_check

    def __iter__(self) -> Iterator[tuple[Row, tuple[str, ...]]]:
        return ((row, own if d <= self._highest_draw else ()) for row, own, d in self._drawn())

    def sent(self, texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(shortened(text, self.settings.max_characters) for text in texts)


def _acceptance(table: Table) -> Callable[[Row], bool]:
    """A model with several questions has a column for each, such as `topic.accepted`."""
    found = [i for i, name in enumerate(table.columns) if name.rpartition(".")[2] == "accepted"]
    if not found:
        raise SpebertError(
            f"--only_unaccepted needs the column 'accepted', which {table.name} lacks. Give the "
            "output of `spebert predict --min_precision`."
        )
    return lambda row: all(parse_mark(cell_text(row.values[i])) for i in found)


def _queue(asked: Selection, prompt: Prompt | Prompts, store: AnswerStore, counts: Counts) -> None:
    for _, texts in asked:
        counts.rows += 1
        if texts:
            sent = asked.sent(texts)
            counts.selected += 1
            counts.truncated += sent != texts
            key, own_key = text_key(*sent), text_key(*texts)
            has_reply, labels = store.get(key)
            is_open = labels is None if asked.settings.retry_invalid else not has_reply
            if is_open and store.add_waiting(key, sent, own_key):
                counts.new_texts += 1
                counts.estimated_tokens += estimated_tokens(prompt.messages(sent, own_key))
    if not counts.selected and not asked.settings.only_unaccepted:
        raise SpebertError(f"{asked.table.name} has no text to ask about. Check --text_column.")
    if counts.truncated:
        _log.warning(
            "The LLM sees only the first --max_characters=%d of %s texts",
            asked.settings.max_characters, f"{counts.truncated:,}",
        )  # fmt: skip


async def _ask_waiting(
    settings: AskSettings, prompt: Prompt | Prompts, store: AnswerStore, counts: Counts
) -> None:
    """After a fault, the requests in flight still end and are kept."""
    require("openai", "Asking an LLM")
    from spebert_tf.apps.ask.llm import Llm, RequestError

    llm, waiting = Llm(settings, prompt), store.waiting()
    outcomes, faults = collections.Counter[str](), list[Exception]()

    async def ask_one(key: str, texts: list[str], own_key: str) -> None:
        try:
            reply = await llm.reply(prompt.messages(texts, own_key))
        except RequestError as error:
            outcome, said = "failed", f"The server {error}"
        else:
            store.put(key, labels := prompt.read(reply))
            outcome = "invalid" if labels is None else "labelled"
            said = f"The reply {excerpt(llm.quoted(reply))} is not a label"
        outcomes[outcome] += 1
        if outcome != "labelled" and outcomes[outcome] == 1:
            _log.warning("%s, for the text %s", said, excerpt(texts[0]))
        if outcomes["invalid"] >= _FIRST_REPLIES and not outcomes["labelled"]:
            raise SpebertError(
                f"None of the first {_FIRST_REPLIES} replies was a label. Try a stronger model, or "
                "for one that reasons, a higher --max_tokens with --retry_invalid."
            )

    async def work(items: Iterator[tuple[str, list[str], str]]) -> None:
        try:
            while not faults and (item := next(items, None)):
                await ask_one(*item)
                bar.update()
        except Exception as error:
            faults.append(error)

    try:
        with progress_bar("Asking", counts.new_texts, "texts") as bar:
            await work(itertools.islice(waiting, 1))  # A wrong address gets only one text.
            async with anyio.create_task_group() as workers:
                for _ in range(settings.concurrency):
                    workers.start_soon(work, waiting)
    finally:
        if kept := outcomes["labelled"] if outcomes.total() < counts.new_texts else 0:
            _log.info("%s new answers are kept. The same command goes on from there", f"{kept:,}")
        with anyio.CancelScope(shield=True):
            await llm.close()
    if faults:
        raise faults[0]
    vars(counts).update(llm.tokens)


def _answered(asked: Selection, store: AnswerStore, counts: Counts) -> _Answered:
    """A row outside a sample stays blank even if a copy is inside, so the sample stays uniform."""
    for row, texts in asked:
        has_reply, labels = store.get(text_key(*asked.sent(texts))) if texts else (False, None)
        counts.labelled += labels is not None
        counts.invalid += has_reply and labels is None
        counts.failed += bool(texts) and not has_reply
        yield row, labels


def _write(
    path: str | None, table: Table, answered: _Answered, added: Mapping[str, Prompt]
) -> None:
    """`[]` is "none of the labels", because a blank is no answer. `added` are the new columns."""
    names = [name or f"column_{position}" for position, name in enumerate(table.columns, 1)]
    names = [f"input_{name}" if name_key(name) in map(name_key, added) else name for name in names]
    names = [*distinct_names(names, list(added), "input_"), *added]
    has_lists = Path(path or "").suffix.lower() in (".jsonl", ".parquet")
    with row_writer(path, names) as write:
        for row, each in answered:
            cells = []
            for own, labels in zip(added.values(), each or (), strict=True):
                if labels is not None and not (own.several and has_lists):
                    labels = (spell_set(labels) or "[]") if own.several else labels[0]
                cells.append(labels)
            values = list(row.values)
            for position, classes in table.grid.value_names.items():  # As the labels spell them.
                if values[position] in range(len(classes)):
                    values[position] = classes[int(cell_text(values[position]))]
            write(names if row.aside == HEADER else [*values, *cells])


def _log_counts(counts: Counts, settings: AskSettings) -> None:
    shown = {name: f"{count:,}" for name, count in vars(counts).items()}
    report = "Labelled {labelled} of {rows} rows, and asked about {new_texts} new texts"
    if counts.prompt_tokens:
        report += ", for {prompt_tokens} tokens in and {completion_tokens} out"
    _log.info("%s", report.format(**shown))
    if counts.invalid:
        _log.warning(
            "%s rows are blank because the reply was not a label. --retry_invalid asks again",
            shown["invalid"],
        )
    if counts.failed:
        _log.warning(
            "%s rows are blank because the server failed on them. The same command asks again",
            shown["failed"],
        )
    if settings.output_file:
        _log.info("Wrote %s. Its labels are unchecked: see `spebert label`", settings.output_file)
