"""`spebert summarize`, from the file to the summary and its outputs."""

import dataclasses
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.apps.summaries import (
    aspects,
    comparing,
    drawing,
    estimates,
    page,
    questions,
    sample,
    topics,
)
from spebert_tf.apps.summaries.groups import Grouping, name_of
from spebert_tf.apps.summaries.machine import MachineColumn
from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.apps.summaries.summary import Group, Share, Summary, write_tables
from spebert_tf.apps.summaries.tally import Tally, scan
from spebert_tf.core.errors import SpebertError, excerpt, suggestion
from spebert_tf.data.columns.finding import Columns, Schema, find_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.frames import table_of_columns
from spebert_tf.data.lists import table_of
from spebert_tf.data.opening import check_apart, open_table
from spebert_tf.data.questions.aspects import Aspects
from spebert_tf.data.tables.rows import Row, is_table
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import check_output_name
from spebert_tf.inference import loading
from spebert_tf.inference.evaluating import Scorable, answered_in
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec

_log = logging.getLogger(__name__)
_FEW_LABELLED = 50  # In a group.


def summarize(
    model: Predictor | str | os.PathLike[str] | None,
    data: Any,
    *,
    labelled: Any = None,
    **flags: Any,
) -> dict[str, Any]:
    """Each label's share of some texts, with intervals, as `spebert summarize --json` prints it.

    For a model of several questions, each one's summary is under its name.

    Args:
        model: a `Predictor`, or a model's folder. None summarizes the data's `machine_column`.
        data: a file's name, a data frame, a dict of columns, or a list of texts.
        labelled: a labelled random sample of those texts: a file's or a labelling project's name,
            a data frame, or a dict of columns.
        flags: the command's other flags, such as `by=["service", "date:month"]` and `report_file`.
    """
    fusion = flags.pop("fusion", None)  # It is for loading the model.
    known = [option.name for option in SummarySettings.options()]
    for name in flags.keys() - set(known):
        raise SpebertError(f"summarize has no argument {name}.{suggestion(name, known)}")
    if not isinstance(model, Predictor | None):
        with loading.load(model, raw_text=flags.get("raw_text", False), fusion=fusion) as loaded:
            return summarize(loaded, data, labelled=labelled, **flags)
    if isinstance(flags.get("by"), list | tuple):
        flags["by"] = ",".join(map(str, flags["by"]))
    if isinstance(labelled, str | os.PathLike):
        flags["labelled_file"], labelled = labelled, None
    settings = SummarySettings(**flags)
    source: str | Table
    if isinstance(data, str | os.PathLike):
        source = os.path.expanduser(data)
    elif isinstance(data, Iterable) and not is_table(data):
        source = table_of(data, None, needs_labels=False)
    else:
        source = table_of_columns("data", data)
    given = None if labelled is None else table_of_columns("labelled", labelled)
    return as_json(summarize_each(model, source, settings, labelled=given))


def as_json(each: Mapping[str, Summary]) -> dict[str, Any]:
    """Of what `summarize_each` gave."""
    return each[""].to_json() if "" in each else {name: own.to_json() for name, own in each.items()}


def summarize_each(
    model: Predictor | None,
    source: str | Table,
    settings: SummarySettings,
    *,
    labelled: Table | None = None,
) -> dict[str, Summary]:
    """By question, or under "" where only one is asked. `--by` may name another of the model's."""
    if not (model and model.spec.together) or settings.machine_column:
        return {"": summarize_table(model, source, settings, labelled=labelled)}
    _check_files(source if isinstance(source, str) else "", settings)
    heads, given = model.spec.asked(settings.head), labelled or settings.labelled_file
    if heads[1:] and given and settings.sample_file:
        raise SpebertError("A sample grows for one question at a time. Choose it with --head.")
    table, columns = _open(source, heads[0], settings)
    by = [settings.by] if settings.by in table.columns else (settings.by or "").split(",")
    added = questions.crossed(by := [name.strip() for name in by if name], model.spec, table)
    own_by = ",".join(name for name in by if name not in added)
    Grouping(table.data(), own_by, settings.date_order, settings.date_format)  # It checks them.
    answered: Sequence[HeadSpec] = heads
    if heads[1:] and given:
        opened = sample.opened(given, table, settings, columns.text_names(table))[0]
        answered = answered_in(opened, heads, settings.label_column)
    if added:  # The new columns must not be taken for texts.
        texts = (",".join(str(position + 1) for position in own) for own in (*columns.texts, ()))
        settings = dataclasses.replace(
            settings, text_column=next(texts), text_pair_column=next(texts) or None
        )
    shared: dict[str, Any] = dict.fromkeys(("output_file", "report_file") if heads[1:] else ())
    each = {}
    with tempfile.TemporaryFile() as file:
        replay = questions.Replay(model, file)
        table = replay.read(table, columns, added, settings.none_label)
        drawer = max(heads, key=lambda head: (head.name not in added.values(), bool(head.labels)))
        for head in heads:
            within = [name for name in by if added.get(name) != head.name]
            own = dataclasses.replace(settings, head=head.name, by=",".join(within), **shared)
            if head is not drawer:
                own = dataclasses.replace(own, sample_file=None, sample_rows=None, margin=None)
            own = own if head in answered else dataclasses.replace(own, labelled_file=None)
            each[head.name] = summary = summarize_table(
                replay, table, own, labelled=labelled if head in answered else None,
                to_label=[own.name for own in heads] if heads[1:] else (),
            )  # fmt: skip
            summary.notes.extend(
                f"The groups of {excerpt(added[name])} are the model's answers, so each holds some "
                "texts that belong to another."
                for name in within
                if name in added
            )
    if not heads[1:]:
        return {"": each[heads[0].name]}
    if settings.output_file:
        write_tables(settings.output_file, each)
    if settings.report_file:
        page.write_each(each, Path(settings.report_file))
    return each


def summarize_table(
    model: Scorable | None,
    source: str | Table,
    settings: SummarySettings,
    *,
    labelled: Table | None = None,
    to_label: Sequence[str] = (),
) -> Summary:
    """Checks all that it can before the model runs, and writes the files that `settings` name.

    `to_label` are the empty columns of a new sample, where it is for several questions.
    """
    _check_files(source if isinstance(source, str) else "", settings)
    given, machine = labelled or settings.labelled_file, None
    if model is None:
        source = open_table(source, settings) if isinstance(source, str) else source
        machine = MachineColumn(source, settings, has_sample=bool(given))
        head, given = machine.head, given or (source if machine.has_peoples_labels else None)
    elif settings.machine_column:
        raise SpebertError("Give --model_dir or --machine_column, whichever is to be summarized.")
    else:
        head = model.spec.head(settings.head)
    _check(head, settings)
    table, columns = _open(source, head, settings, quiet=isinstance(model, questions.Replay))
    grouping = Grouping(table.data(), settings.by or "", settings.date_order, settings.date_format)
    answers = None
    if given:
        answers = sample.read_sample(given, head, settings, like=table, columns=columns)
    if isinstance(head.question, Aspects):
        table = aspects.with_each_text_once(table, columns, head.question)
    if answers:
        sample.locate(answers, table, columns, [column.position for column in grouping.columns])
        sample.check_labels(answers, head)
        sample.count_learnt(answers, table, columns, model.seen if model else Seen())
    if machine:
        machine.meets(answers)
        head = machine.head

    surest = (
        aspects.SurestTexts(model) if isinstance(model, Predictor) and model.spec.aspects else None
    )

    def infer(rows: Sequence[Row], texts: Sequence[tuple[str, ...]]) -> Outputs:
        assert model
        inferred = Outputs.joined(model.infer(texts, head=head.name))
        if surest:
            surest.add(inferred, texts)
        return inferred

    tally = Tally(head, answers.rows if answers else (), settings.none_label or "none")
    scan(machine.infer if machine else infer, table, columns, grouping, tally)
    if not tally.rows.any():
        raise SpebertError(f"{table.name} has no texts to summarize: {columns.describe(table)}.")
    summary = _summary(
        tally,
        grouping,
        answers,
        settings,
        file=Path(table.name).name,
        machine=machine,
        surest=surest,
    )
    plan = _sample_design(summary, tally, settings, answers) if settings.sample_file else None
    if settings.output_file:
        summary.write_table(settings.output_file)
    if settings.report_file:
        page.write(summary, Path(settings.report_file))
    if settings.sample_file and plan:
        left = drawing.write_sample(
            settings.sample_file,
            table,
            columns,
            grouping=grouping,
            plan=plan,
            labelled=answers,
            to_label=to_label,
        )
        _log.info(
            "Drew a random sample%s into %s. Fill in its %s for %s rows, from the top, "
            "and pass it as --labelled_file.",
            ", by group," if len(plan.sizes) > 1 else "", settings.sample_file,
            "empty columns" if to_label else "column 'label'", f"{left:,}",
        )  # fmt: skip
    return summary


def _sample_design(
    summary: Summary, tally: Tally, settings: SummarySettings, answers: sample.Sample | None
) -> drawing.Design:
    """Enough rows for the margin, and for the first leads."""
    rows = tally.rows[: max(len(summary.groups), 1)].sum(axis=1)
    return drawing.design(
        comparing.settling_rates(summary.leads, rows),
        rows,
        least=max(int(summary.sample_size["rows"]), 1),
        total=settings.sample_rows,
        apart=drawing.groups_apart(answers, tally),
    )


def _open(
    source: str | Table, head: HeadSpec, settings: SummarySettings, *, quiet: bool = False
) -> tuple[Table, Columns]:
    """A file of the form that the model was trained on is read in the same way."""
    names, layout = head.text_columns, FileLayout.from_json(head.file_layout)
    table = source
    if isinstance(table, str):
        table = open_table(table, settings, plain_text=True, trained_on=names, layout=layout)
    if next(table.rows(), None) is None:
        raise SpebertError(f"{table.name} has no rows.")
    schema = Schema(
        head.is_pair, trained_on=names, layout=layout, machine_column=settings.machine_column
    )
    columns = find_columns(table, settings, schema)
    if not quiet:
        _log.info("Reading %s (%s); %s", table.name, table.description, columns.describe(table))
    return table, columns


def _check(head: HeadSpec, settings: SummarySettings) -> None:
    if head.question.ranked:
        raise SpebertError("This model matches texts, so it has no labels or numbers to summarize.")
    if not head.question.numeric and (settings.margin or 0) >= 0.5:
        raise SpebertError(f"--margin={settings.margin:g} is a share: 0.03 is 3 points either way.")


def _check_files(input_file: str, settings: SummarySettings) -> None:
    taken = set()
    for flag in ("output_file", "sample_file", "report_file"):
        if name := getattr(settings, flag):
            if flag != "report_file":
                check_output_name(name, flag)
            check_apart(name, input_file, settings.labelled_file, flag=flag)
            if Path(name).resolve() in taken:
                raise SpebertError(f"--{flag}={name} is already in use here. Choose another name.")
            taken.add(Path(name).resolve())
    if settings.sample_file and Path(settings.sample_file).exists():
        raise SpebertError(
            f"--sample_file={settings.sample_file} exists, and may hold labels. Pass it as "
            "--labelled_file, or choose another name."
        )


def _summary(
    tally: Tally,
    grouping: Grouping,
    answers: sample.Sample | None,
    settings: SummarySettings,
    *,
    file: str,
    machine: MachineColumn | None,
    surest: aspects.SurestTexts | None = None,
) -> Summary:
    head, count = tally.head, len(grouping.ids)
    found = estimates.find(tally, count, answers, settings.none_label)
    if machine and not answers:
        found = estimates.unchecked(found, machine.ends)
    rows = tally.rows[:count].sum(axis=1)
    drawn = found.sample.groups if found.sample else np.zeros(0, int)
    answered = drawn[found.sample.answered] if found.sample else drawn
    labelled = np.bincount(answered, minlength=count)
    counts = [
        rows,
        tally.blank,
        tally.truncated,
        labelled,
        np.bincount(drawn, minlength=count) - labelled,
    ]
    order = np.argsort(-found.estimate.value[0], kind="stable")

    def group(values: tuple[str, ...], index: int, own: slice) -> Group:
        ends = np.array([end[index] for end in found.estimate]).T.tolist()
        shares = {found.names[c]: Share(*ends[c]) for c in order} if rows[own].any() else {}
        texts, blank, cut, done, skipped = (int(each[own].sum()) for each in counts)
        return Group(values, index - 1, texts, blank, cut, done, skipped, shares)

    keys = grouping.in_order(rows.tolist()) if grouping.columns else []
    names = list(map(name_of, grouping.ids)) if keys else []
    ids = [grouping.ids[key] for key in keys]
    pairs = comparing.contrasts(grouping, [key for key in keys if rows[grouping.ids[key]]])
    changes, leads = comparing.differences(tally, found, pairs)
    size = estimates.sample_size(tally, found, settings.margin)
    if machine and not answers:  # It seems sure of every answer, which says nothing.
        size["rows"] = size["rows_without_model"]
    if leads:
        plan = drawing.design(
            comparing.settling_rates(leads, rows), rows, least=max(int(size["rows"]), 1), total=None
        )
        size["rows_for_leads"] = int(plan.drawn.sum())
    notes = [*found.notes, *grouping.notes(), *(machine.notes if machine else ())]
    if cut := int(tally.truncated.sum()):
        notes.append(
            f"The model read only the start of {cut:,} long texts. "
            + (
                "The intervals hold, since they rest on people's labels."
                if answers
                else "The ranges allow for any answer in them. A labelled sample narrows them."
            )
        )
    if answers and keys and np.median(labelled) < _FEW_LABELLED:
        notes.append(
            "A group's interval rests on its own labelled rows, of which the median group has "
            f"{np.median(labelled):.0f}. Label more, or use fewer groups, to narrow them."
        )
    by_model = "corrected" if head.calibration and head.calibration.errors else "uncorrected"
    says_none = not machine and (head.question.several or bool(tally.is_none.any()))
    can_tell = says_none or head.familiarity
    return Summary(
        file=file,
        is_mean=not head.labels,
        method="labelled_sample" if answers else "unchecked" if machine else by_model,
        overall=group((), 0, slice(None)),
        by=grouping.columns,
        groups=[group(key, 1 + g, slice(g, g + 1)) for key, g in zip(keys, ids, strict=True)],
        changes=changes,
        leads=leads,
        comparisons=len(pairs) * len(found.names),
        unfamiliar=tally.without_label if can_tell else None,
        has_new_texts=found.model.finds_none or says_none,
        topics=topics.new_topics(tally, dict(zip(names, rows.tolist(), strict=False))),
        notes=notes,
        sample_size=size,
        aspects=aspects.by_topic(tally, found, surest) if head.question.by_topic else [],
        of_machine=machine is not None,
        machine=machine.score(found.sample) if machine else None,
    )
