"""`spebert_tf.summarize`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.inference import loading
from spebert_tf.inference.lists import table_of
from spebert_tf.inference.predictor import Predictor
from spebert_tf.settings.summary import SummarySettings
from spebert_tf.summaries.running import summarize_table
from spebert_tf.tables.table import Table, memory_table


def summarize(
    model: Predictor | str | os.PathLike[str], data: Any, *, labelled: Any = None, **flags: Any
) -> dict[str, Any]:
    """Each label's share of some texts, with intervals, as `spebert summarize --json` prints it.

    Args:
        model: a `Predictor`, or a model's folder.
        data: a file's name, a data frame, a dict of columns, or a list of texts.
        labelled: a labelled random sample of those texts: a file's or a labelling project's name,
            a data frame, or a dict of columns.
        flags: the command's other flags, such as `by=["service", "date:month"]` and `report_file`.
    """
    known = [option.name for option in SummarySettings.options()]
    for name in flags.keys() - set(known):
        raise SpebertError(f"summarize has no argument {name}.{suggestion(name, known)}")
    if not isinstance(model, Predictor):
        with loading.load(model) as loaded:
            return summarize(loaded, data, labelled=labelled, **flags)
    if isinstance(flags.get("by"), list | tuple):
        flags["by"] = ",".join(map(str, flags["by"]))
    if isinstance(labelled, str | os.PathLike):
        flags["labelled_file"], labelled = labelled, None
    settings = SummarySettings(**flags)
    is_file = isinstance(data, str | os.PathLike)
    source = os.path.expanduser(data) if is_file else _as_table("data", data)
    given = None if labelled is None else _as_table("labelled", labelled)
    return summarize_table(model, source, settings, labelled=given).to_json()


def _as_table(name: str, data: Any) -> Table:
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        if name != "data" or not isinstance(data, Iterable):
            raise SpebertError(f"{name} must be a file's name, a data frame or a dict of columns.")
        return table_of(data, None, needs_labels=False)
    columns = {str(key): list(data[key]) for key in getattr(data, "columns", data)}
    if len(set(map(len, columns.values()))) > 1:
        raise SpebertError(f"The columns of {name} differ in length.")
    return memory_table(name, list(columns), list(zip(*columns.values(), strict=True)))
