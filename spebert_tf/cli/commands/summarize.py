"""Says how common each label is in a file, with error bars, what changed, and what is new."""

import contextlib
import json
import logging
import sys
from dataclasses import dataclass

from spebert_tf.apps.summaries.api import as_json, summarize_each
from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.apps.summaries.summary import Summary
from spebert_tf.cli.inputs import ModelFlags
from spebert_tf.cli.scores import print_question, print_table, printable
from spebert_tf.core.errors import SpebertError, shortened
from spebert_tf.core.settings.options import option

_log = logging.getLogger(__name__)
_MOST_LABELS = 15
_MOST_GROUPS = 15
_MOST_COLUMNS = 3
_MOST_CHANGES = 8
_MOST_TOPICS = 5


@dataclass(frozen=True, kw_only=True)
class SummarizeFlags(SummarySettings, ModelFlags):
    json: bool = option(False, "Print everything as JSON, in place of the short table.")

    def can_do_without_a_model(self) -> bool:
        return bool(self.input_file or self.machine_column)


def run(flags: SummarizeFlags) -> None:
    if not flags.input_file and sys.stdin.isatty():
        raise SpebertError("Give --input_file, a table with the texts to summarize.")
    with flags.load() if flags.model_dir else contextlib.nullcontext() as predictor:
        each = summarize_each(predictor, flags.input_file or "-", flags)
    for note in dict.fromkeys(note for summary in each.values() for note in summary.notes):
        _log.warning("%s", note)
    if flags.json:
        print(json.dumps(as_json(each)))
    for question, summary in () if flags.json else each.items():
        if question:
            print_question(question)
        _print_shares(summary)
        _print_groups(summary)
        _print_topics(summary)
        print(f"\n{summary.assumption}")
        if flags.sample_file or flags.margin or not summary.overall.labelled:
            _print_sample_size(summary, drawn=bool(flags.sample_file))
    for title, name in (("Table", flags.output_file), ("Report", flags.report_file)):
        if name:
            _log.info("%s: %s", title, name)


def _print_shares(summary: Summary) -> None:
    overall = summary.overall
    blank = f", and {overall.blank:,} blank" if overall.blank else ""
    cut = f" ({overall.truncated:,} cut short)" if overall.truncated else ""
    print(f"{overall.rows:,} texts{cut}{blank}\n")
    rows = [
        (shortened(label, 50), summary.spell(share.value), summary.spell_interval(share))
        for label, share in overall.shares.items()
    ]
    if summary.aspects:
        _print_aspects(summary)
        return
    header = ("", "value") if summary.is_mean else ("label", "share")
    print_table([(*header, summary.interval), *rows[:_MOST_LABELS]])
    _print_rest(len(rows) - _MOST_LABELS, "rarer labels")


def _print_aspects(summary: Summary) -> None:
    """A sentiment's share is of its topic's texts."""
    rows = [("topic, and its split", "share", summary.interval, "")]
    for topic in summary.aspects[:_MOST_LABELS]:
        for own in (topic, *topic.sentiments):
            name = ("" if own is topic else "  ") + shortened(own.name, 40)
            quote = "".join(f"“{shortened(quote.text, 50)}”" for quote in own.quotes[:1])
            rows.append((name, summary.spell(own.share), summary.spell_interval(own), quote))
    print_table(rows)
    _print_rest(len(summary.aspects) - _MOST_LABELS, "rarer topics")


def _print_groups(summary: Summary) -> None:
    if not summary.groups:
        return
    labels, marks = summary.featured_labels(_MOST_COLUMNS), summary.marks()
    rows: list[list[object]] = [[summary.by_title, "texts", *(shortened(x, 24) for x in labels)]]
    is_timeline = summary.by[0].period is not None  # The latest periods then matter most.
    for group in summary.groups[-_MOST_GROUPS:] if is_timeline else summary.groups[:_MOST_GROUPS]:
        cells = [
            f"{marks.get((group.id, label), '')} {summary.spell(share.value)} "
            f"({summary.spell_interval(share).replace('%', '')})"
            for label in labels
            if (share := group.shares.get(label))
        ]
        rows.append([shortened(group.name, 30), group.rows, *(cells or [""] * len(labels))])
    print()
    print_table(rows)
    _print_rest(len(summary.groups) - _MOST_GROUPS, "more groups")
    if not summary.comparisons:
        return
    for title, found in (
        ("Clear differences (▲ ▼)", summary.changes),
        ("Leads (△ ▽)", summary.leads),
    ):
        if found:
            print(f"\n{title}: {len(found):,}, in {summary.comparisons:,} comparisons")
        for difference in found[:_MOST_CHANGES]:
            print(f"  {printable(summary.tell(difference))}")
        _print_rest(len(found) - _MOST_CHANGES, "more")
    if summary.about_differences:
        print(f"\n{printable(summary.about_differences)}")


def _print_topics(summary: Summary) -> None:
    if summary.is_mean or summary.of_machine:
        return
    print(f"\n{summary.about_topics}")
    for topic in summary.topics[:_MOST_TOPICS]:
        where = f"; above all in {topic.concentrated_in}" if topic.concentrated_in else ""
        about = ", ".join(topic.phrases[:3]) or "(no phrase stands out)"
        typical = shortened(" ".join(topic.texts[0].split()), 70)
        print(printable(f"{topic.size:>7,}  {about}{where}"))
        print(printable(f"         row {topic.rows[0]}: {typical}"))


def _print_sample_size(summary: Summary, *, drawn: bool) -> None:
    size = summary.sample_size
    margin = f"{size['margin']:g}" if summary.is_mean else f"{100 * size['margin']:g} points"
    if size["rows"] >= summary.overall.rows:
        print(f"A margin of ±{margin} takes all {size['rows']:,} texts labelled, or a larger file.")
        return
    most = size["rows_without_model"]
    print(
        f"A margin of ±{margin} takes about {size['rows']:,} labelled rows"
        + (f", or {most:,} if the model is no help." if most > size["rows"] else ".")
        + (" Each group takes as many for its own." if summary.groups else "")
        + ("" if drawn else " --sample_file=sample.csv draws them.")
    )


def _print_rest(count: int, what: str) -> None:
    if count > 0:
        print(f"--output_file and --json have {count:,} {what}.")
