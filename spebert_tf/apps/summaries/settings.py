"""The settings of `spebert summarize`."""

from dataclasses import dataclass

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.core.settings.options import option


@dataclass(frozen=True, kw_only=True)
class SummarySettings(TableSettings):
    by: str | None = option(
        None,
        "Columns to group by, as in service,date:month. Dates go by day, week, month, quarter or "
        "year. A question's name groups by the model's answers to it.",
    )
    date_order: str = option(
        "auto",
        "Whether 03/04/25 starts with the day, the month or the year.",
        choices=("auto", "dmy", "mdy", "ymd"),
    )
    date_format: str | None = option(None, "The dates' form in strptime's codes, as in %d%m%Y.")
    machine_column: str | None = option(
        None,
        "A column of another model's answers, to summarize in place of --model_dir's. "
        "Default: machine_label.",
    )
    labelled_file: str | None = option(
        None,
        "A labelled random sample of the same texts, or a labelling project. The intervals then "
        "hold however wrong the model is.",
    )
    label_column: str | None = option(None, "The sample's column of labels or numbers.")
    label_separator: str | None = option(None, "What stands between several labels in a cell.")
    none_label: str | None = option(
        None, "The name for texts that fit no label. Default: the sample's, or (no label)."
    )
    sample_file: str | None = option(
        None,
        "Draw a random sample to label, into this new table. "
        "With --by, it is sized to settle the leads.",
    )
    margin: float | None = option(
        None,
        "How near the sample should bring each share: 0.03 is 3 points either way. Default: 0.05, "
        "or for a number a tenth of its standard deviation.",
        low=0,
    )
    sample_rows: int | None = option(None, "The sample's size, in place of --margin.", low=1)
    output_file: str | None = option(
        None, "Also write the shares to this .csv, .tsv, .xlsx, .jsonl or .parquet file."
    )
    report_file: str | None = option(None, "Also write a page with charts to this .html file.")
    head: str | None = option(None, "One question or task, of a model that has several.")

    def check(self) -> None:
        super().check()
        if self.report_file and not self.report_file.lower().endswith(".html"):
            raise SpebertError(f"--report_file={self.report_file} must end in .html.")
        if self.margin == 0:
            raise SpebertError("--margin must be above 0, such as 0.03.")
        if self.sample_rows and not self.sample_file:
            raise SpebertError("--sample_rows needs --sample_file, the table to draw them into.")
