"""The papers' tables as grids of settings, with the figures that the papers print."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import HEADS


class Column(NamedTuple):
    title: str
    task: str  # A SpeBERT task, or multitask.
    split: str | None
    metric: str  # A score of metrics.json, or parameters, seconds or examples_per_second.
    heads: str | None = None  # For a multitask run of only some.


class PaperRow(NamedTuple):
    name: str
    changes: Mapping[str, object]
    # The paper's figure for each column as it prints them, with BERT-base and with BERT-large.
    base: Sequence[float | None] = ()
    large: Sequence[float | None] = ()


class PaperTable(NamedTuple):
    title: str
    note: str
    columns: Sequence[Column]
    rows: Sequence[PaperRow]  # The first is the baseline.


_BERT = {"fusion": "none"}
_DEV = (Column("SST-2", "sst2", "dev", "accuracy"), Column("STS-B", "stsb", "dev", "spearman"))
_SIX = (
    Column("MR", "mr", "cv", "accuracy"),
    Column("CR", "cr", "cv", "accuracy"),
    Column("SST-2", "sst2", "test", "accuracy"),
    Column("SICK-R", "sickr", "test", "pearson"),
    Column("STS-B", "stsb", "test", "spearman"),
    Column("Chinese STS-B", "stsb_zh", "test", "spearman"),
)
_DEFAULTS = "SpeBERT pools the other parts with wmean for labels, and the main parts with concat for scores."
_THREE = (
    Column("Sentiment", "multitask", "dev", "sentiment_accuracy"),
    Column("Paraphrase", "multitask", "dev", "paraphrase_accuracy"),
    Column("Similarity", "multitask", "dev", "similarity_pearson"),
    Column("Overall", "multitask", "dev", "overall"),
)
_STANDARD = {"schedule": "standard", "pair_features": "concat"}
_SPEEDY = {"schedule": "speedy", "pair_features": "concat"}
_HIDDEN = "The paper's figures are on hidden test sets, and ours on the dev sets."
_STANDARD_ROW = PaperRow("Standard", _STANDARD, (0.507, 0.668, 0.824, 0.696))
_SPEEDY_ROW = PaperRow("Speedy SBERT", _SPEEDY, (0.463, 0.708, 0.833, 0.696))
_RICH_ROW = PaperRow(
    "Speedy SBERT, rich pair features", {"schedule": "speedy", "pair_features": "rich"}
)

GRIDS = {
    "1": PaperTable("SpeBERT, Table 1: parts alone, without [CLS]", "", _DEV, (
        PaperRow("Main parts", {"fusion": "parts_only", "parts": "main"}, (91.63, 88.46)),
        PaperRow("Other parts", {"fusion": "parts_only", "parts": "other"}, (92.66, 87.82)),
    )),
    "4": PaperTable("SpeBERT, Table 4: six data sets", _DEFAULTS, _SIX, (
        PaperRow("BERT", _BERT, (87.44, 90.69, 93.25, 88.4, 84.34, 79.94), (88.86, 91.70, 94.01, 89.0, 85.13, None)),
        PaperRow("SpeBERT", {}, (88.04, 91.41, 93.85, 88.9, 85.52, 80.86), (89.47, 92.65, 94.84, 89.4, 86.37, None)),
    )),
    "5": PaperTable(
        "SpeBERT, Table 5: parts and fusions",
        f"{_DEFAULTS} A row changes what it names. The rows without a figure from the paper are ours: "
        "a gain is syntax's only if all tokens and random tokens do not match it.",
        _DEV, (
        PaperRow("BERT", _BERT, (92.55, 88.56)),
        PaperRow("Main parts, mean", {"fusion": "mean", "parts": "main"}, (92.20, 89.01)),
        PaperRow("Other parts, mean", {"fusion": "mean", "parts": "other"}, (92.78, 88.37)),
        PaperRow("mean", {"fusion": "mean"}, (92.78, 89.01)),
        PaperRow("concat", {"fusion": "concat"}, (92.66, 89.30)),
        PaperRow("wmean", {"fusion": "wmean"}, (93.12, 88.89)),
        PaperRow("All tokens", {"parts": "all"}),
        PaperRow("Random tokens", {"parts": "random"}),
        PaperRow("Other and attribute", {"parts": "other,attribute"}),
        PaperRow("No projection", {"part_projection": False}),
        PaperRow("Learned parts", {"parts": "learned"}),
    )),
    "6": PaperTable("SpeBERT, Table 6: cases", _DEFAULTS, _DEV[:1], (
        PaperRow("BERT", _BERT, (92.55,)),
        PaperRow("SpeBERT", {}, (93.12,)),
    )),
    "7": PaperTable(
        "SpeBERT, Table 7: parameters",
        "The paper's BERT counts one dense layer more than stock BERT has.",
        [column._replace(split=None, metric="parameters") for column in _SIX], (
        PaperRow("BERT", _BERT, (110074370, 110074370, 110074370, 110076677, 110077446, 102862854), (336193538, 336193538, 336193538, 336196613, 336197638, None)),
        PaperRow("SpeBERT", {}, (110075907, 110075907, 110075907, 110080517, 110082054, 102867462), (336195587, 336195587, 336195587, 336201733, 336203782, None)),
    )),
    "8": PaperTable(
        "SpeBERT, Table 8: training time",
        "The paper's times are on a Tesla V100. Ours leave out parsing and evaluation, and are one fold's for MR and CR.",
        [column._replace(split=None, metric="seconds") for column in _SIX], (
        PaperRow("BERT", _BERT, (328, 143, 2022, 189, 214, 198), (943, 392, 6070, 534, 609, None)),
        PaperRow("SpeBERT", {}, (327, 142, 2028, 190, 216, 199), (947, 392, 6073, 531, 610, None)),
    )),
    "9": PaperTable(
        "SpeBERT, Table 9: more metrics", _DEFAULTS,
        [c._replace(metric=m) for c in _SIX[:3] for m in ("precision", "recall", "f1", "accuracy")], (
        PaperRow("BERT", _BERT,
            (87.00, 88.04, 87.49, 87.44, 91.94, 93.79, 92.77, 90.69, 90.77, 96.26, 93.43, 93.25),
            (88.06, 89.86, 88.95, 88.86, 92.71, 94.39, 93.53, 91.70, 91.24, 97.36, 94.20, 94.01)),
        PaperRow("SpeBERT", {},
            (87.67, 88.52, 88.08, 88.04, 92.00, 94.78, 93.36, 91.41, 91.82, 97.26, 93.98, 93.85),
            (89.37, 89.57, 89.47, 89.47, 92.69, 96.08, 94.34, 92.65, 93.03, 96.92, 94.94, 94.84)),
    )),
    "speedy2": PaperTable("Speedy SBERT, Table 2: architectures", _HIDDEN, _THREE, (
        PaperRow("Baseline: [CLS], linear heads", {**_STANDARD, "pooling": "cls", "similarity_head": "linear"}, (0.397, 0.672, 0.101, 0.540)),
        PaperRow("Cosine for paraphrase", {**_STANDARD, "paraphrase_head": "cosine"}, (0.457, 0.472, 0.824, 0.614)),
        _STANDARD_ROW, _SPEEDY_ROW, _RICH_ROW,
    )),
    "speedy3": PaperTable("Speedy SBERT, Table 3: dropout before the heads", "The paper's dev columns.", _THREE[:2], [
        PaperRow(f"Dropout {rate}", {**_STANDARD, "head_dropout": rate}, figures)
        for rate, figures in ((0.2, (0.490, 0.722)), (0.3, (0.512, 0.737)), (0.4, (0.476, 0.738)), (0.5, (0.469, 0.739)))
    ]),
    "speedy4": PaperTable(
        "Speedy SBERT, Table 4: training speed",
        "Each task is trained alone. The paper counts batches a second, so compare the rows' ratio. "
        "Our frozen heads' speed includes their one encoding pass.",
        [Column(head.title(), "multitask", None, "examples_per_second", head) for head in (*HEADS[1:], HEADS[0])],
        (PaperRow("Standard", _STANDARD, (8, 6, 6)), PaperRow("Speedy SBERT", _SPEEDY, (40, 30, 6))),
    ),
    "speedy5": PaperTable("Speedy SBERT, Table 5: schedules", _HIDDEN, _THREE, (_STANDARD_ROW, _SPEEDY_ROW, _RICH_ROW)),
}  # fmt: skip


def find_grid(name: str) -> str:
    """The key of a table, however its name is punctuated."""
    key = "".join(filter(str.isalnum, name.lower()))
    for word in ("spebert", "sbert", "table"):
        key = key.replace(word, "")
    if key not in GRIDS:
        raise SpebertError(
            f"--table={name} is not one of {', '.join(GRIDS)}. A bare number is SpeBERT's."
        )
    return key


def paper_figure(grid: PaperTable, row: PaperRow, column: Column, encoder: str) -> float | None:
    """BERT-large's figure for `large`, and BERT-base's for every other encoder; scores as fractions."""
    figures = row.large if encoder == "large" else row.base
    if column not in grid.columns or not figures:
        return None
    figure = figures[grid.columns.index(column)]
    in_percent = figure is not None and column.split and column.task != "multitask"
    return round(figure / 100, 6) if figure and in_percent else figure
