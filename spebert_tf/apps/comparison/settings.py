"""The flags of a comparison on a file."""

from dataclasses import dataclass

from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.core.settings.options import option
from spebert_tf.inference.loading import PARSERS


@dataclass(frozen=True, kw_only=True)
class CompareSettings(TableSettings):
    label_column: str | None = option(None, "People's labels or numbers. Default: training's.")
    label_separator: str | None = option(None, "What stands between several labels in a cell.")
    head: str | None = option(None, "The task to compare, of a model that has several.")
    metric: str | None = option(
        None, "A score of metrics.json, such as macro_f1. Default: the first model's usual one."
    )
    none_label: str | None = option(None, "Rows with this label are right when they are rejected.")
    tolerance: float = option(
        0.0, "A loss of score or recall up to this, such as 0.01, does not fail.", low=0
    )
    parser: str = option("auto", "As for predict: builtin needs no parser.", choices=PARSERS)
    fusion: str | None = option(None, "The MODULE:CLASS of models' own layers, as a comma list.")
    report_file: str | None = option(None, "Also write the comparison to this .html file.")
    output_file: str | None = option(
        None, "Also write each row to this table, with every model's answer, fixed or broken."
    )
