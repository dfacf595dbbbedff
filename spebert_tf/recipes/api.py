"""`spebert_tf.train`: the one entry to both recipes."""

import logging
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.rows import refuse_table
from spebert_tf.data.table import Table, memory_table
from spebert_tf.recipes import plans
from spebert_tf.runs import folder as run_folder
from spebert_tf.runs.folder import Run
from spebert_tf.settings.papers import MultitaskSettings, TaskSettings
from spebert_tf.training.cluster import find_cluster

_log = logging.getLogger(__name__)
_Texts = Iterable[str | Sequence[str]]
_SHOWN = (
    "bert_model", "fusion", "parts", "part_projection", "learning_rate", "train_batch_size",
    "num_train_epochs", "warmup_proportion", "max_seq_length", "seed", "schedule", "pooling",
    "pair_features", "head_epochs",
)  # fmt: skip


def train(
    settings: TaskSettings | MultitaskSettings,
    texts: _Texts | None = None,
    labels: Iterable[object] | None = None,
    *,
    dev_texts: _Texts | None = None,
    dev_labels: Iterable[object] | None = None,
) -> Run:
    """Trains and evaluates a model, as the command with the same flags would.

    An interrupted run resumes, and a finished one is only read back.

    Args:
        settings: a `ClassifierSettings`, `SimilaritySettings` or `MultitaskSettings`.
        texts: strings or pairs of strings, in place of `task` or `train_file`.
        labels: their labels, or their scores for `SimilaritySettings`.
        dev_texts: the dev set. Without one, a share of the training set is held out.
        dev_labels: its labels or scores.

    Raises:
        SpebertError: for a fault in the settings, the data or the environment.
    """
    given = {"train": (texts, labels), "dev": (dev_texts, dev_labels)}
    tables = {
        split: _table(split, *both)
        for split, both in given.items()
        if any(x is not None for x in both)
    }
    cluster = find_cluster(settings)
    plan: plans.Plan[Any]
    if isinstance(settings, MultitaskSettings):
        if tables:
            raise SpebertError(
                "A multitask run takes its data from files, such as sentiment_train_file."
            )
        plan = plans.plan_multitask(settings)
    else:
        plan = plans.plan_task(settings, tables)
    _announce(plan)
    with run_folder.claim(
        plan.folder, plan.config, plan.settings, is_chief=cluster.is_chief
    ) as folder:
        if plan.settings.do_train and folder.config.training:
            _log.warning("This run is finished; pass --overwrite to train it again")
            if not getattr(plan.settings, "do_predict", False) and (
                folder.metrics() or not plan.settings.do_eval
            ):
                return Run(folder.path, folder.metrics())
        # Only now is TensorFlow worth its seconds.
        from spebert_tf.recipes import session, spebert, speedy

        recipe = speedy.run if isinstance(settings, MultitaskSettings) else spebert.run
        with session.open_session(plan, folder) as opened:
            return Run(folder.path, recipe(opened))


def _table(split: str, texts: _Texts | None, targets: Iterable[object] | None) -> Table:
    name = "texts" if split == "train" else "dev_texts"
    if texts is None or targets is None or isinstance(texts, str):
        raise SpebertError(
            f"Give {name} and {name.replace('texts', 'labels')} together, as two lists."
        )
    refuse_table(name, texts)
    refuse_table("labels", targets)
    items = [
        tuple(item) if isinstance(item, tuple | list | np.ndarray) else (item,) for item in texts
    ]
    values = [value.item() if isinstance(value, np.generic) else value for value in targets]
    if len(items) != len(values):
        raise SpebertError(f"There are {len(items)} {name} and {len(values)} labels.")
    arity = len(items[0]) if items else 1
    if arity > 2 or any(len(item) != arity for item in items):
        raise SpebertError(f"{name} must be all strings or all pairs of strings.")
    rows = [(*item, value) for item, value in zip(items, values, strict=True)]
    return memory_table(name, [*("text", "text_pair")[:arity], "label"], rows)


def _announce(plan: plans.Plan[Any]) -> None:
    shown = [
        f"{o.name}={getattr(plan.settings, o.name)}"
        for o in plan.settings.options()
        if o.name in _SHOWN
        or (o.rules.affects_result and getattr(plan.settings, o.name) != o.default)
    ]
    _log.info(
        "%s",
        textwrap.fill(
            "Settings: " + " ".join(shown), 100, subsequent_indent="  ", break_on_hyphens=False
        ),
    )
    _log.info("Run folder: %s", plan.folder)
