"""Plans a `train` run, once: its rows, its choices and the models to try."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.commands import OF_FINE_TUNING, TrainSettings
from spebert_tf.data.datasets import read_problem
from spebert_tf.data.examples import Dataset
from spebert_tf.data.questions.spelling import label_key, label_spelling
from spebert_tf.data.tables.table import Table
from spebert_tf.inference.embedder import Embedder
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import Learner
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.recipes.plan import (
    Plan,
    extractor_for,
    folder_for,
    new_config,
    with_model,
    with_parts,
)
from spebert_tf.recipes.timing import Machine
from spebert_tf.recipes.train import continuing, encoders, long_texts
from spebert_tf.recipes.train.choices import Choices, choose, leading_metric, open_encoder
from spebert_tf.recipes.train.rows import Rows, Teaching
from spebert_tf.runs import identity
from spebert_tf.runs.config import Config, read_config
from spebert_tf.runs.folder import OtherRunError, has_begun
from spebert_tf.text.parts import names
from spebert_tf.trust.machine import refuse_corrections

_log = logging.getLogger(__name__)

HEAD = "train"
_FEWEST_ROWS = 4
_INPUT_NORM = 16.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainPlan(Plan[TrainSettings]):
    choices: Choices
    asked_metric: str | None  # The score to choose by, if a flag names one.
    row_weights: np.ndarray | None  # Of the training examples, where a program gave any.
    embedder: Embedder | None = None  # The frozen encoder's, if choosing it has embedded some rows.

    @functools.cached_property
    def rows(self) -> Rows:
        return Rows.of(
            self.datasets[HEAD],
            given_weights=self.row_weights,
            balanced=self.settings.class_weight == "balanced",
            seen=Seen.read(self.encoder.source.folder),
            began_in_format=self.choices.began_in_format,
            dev_share=self.settings.dev_share,
        )

    @functools.cached_property
    def folds(self) -> list[Fold]:
        """Those that are trained and scored."""
        settings = self.settings
        folds = self.rows.folds(
            num_folds=settings.num_folds or 1, dev_share=settings.dev_share, seed=settings.data_seed
        )
        if folds[0].split == "train":
            self.rows.warn_of_pinned()
        return folds[: self.choices.scored_folds]

    @property
    def refits(self) -> bool:
        """Whether the model that ships is fitted anew, on every row."""
        return (self.settings.num_folds or 1) > 1

    @property
    def trained(self) -> np.ndarray:
        """The rows that the model that ships learns."""
        return self.rows.every if self.refits or self.rows.crossed else self.folds[0].trained

    @functools.cached_property
    def learner(self) -> Learner:
        question, gold = self.spec.heads[0].question, self.rows.gold["train"]
        learner = Learner.for_gold(
            question, gold, ordinal=self.choices.ordinal, hedged=self.choices.hedged
        )
        return dataclasses.replace(learner, biased=self.rows.teaching is Teaching.WEIGHED)

    @property
    def specs(self) -> list[ModelSpec]:
        """The models to try."""
        return [_encoded_as(self.spec, encoding) for encoding in self.choices.pair_encodings]


def plan_training(
    given: TrainSettings,
    tables: Mapping[str, Table],
    machine: Callable[[], Machine],
    sample_weight: np.ndarray | None = None,
) -> TrainPlan:
    """The run's identity is what was given. `machine` is called only if a choice is due."""
    problem, data = read_problem(
        given,
        problem_type=given.problem_type,
        label_separator=given.label_separator,
        machine_column=given.machine_column,
        language=given.language,
        tables=tables,
    )
    _check(given, data)
    weights, checksums = None, data.checksums
    if sample_weight is not None:
        weights = _row_weights(sample_weight, data)
        checksums = checksums | {"weights": files.fingerprint(weights.tolist())}
    own_encoder = given.bert_model or given.init_checkpoint
    encoder = open_encoder(given, str(given.bert_model)) if own_encoder else None
    usual_parts = "main" if data.is_pair else "other"
    settings = dataclasses.replace(
        given,
        do_train=True,
        problem_type=problem,
        language=data.language,
        parts=names.canonical(given.parts or usual_parts),
        keep=given.keep or ("best" if given.early_stopping_patience else "last"),
        metric=leading_metric(given, data),
        pair_encoding=continuing.pair_encoding(given, encoder),
    )
    extractor = extractor_for(settings, [data])
    config = new_config(
        "train",
        given,
        name=data.name,
        data=checksums,
        parser=extractor.parser.info if extractor else None,
        rules=extractor.rules if extractor else None,
        encoder=encoder,
    )
    folder = Path(given.output_dir) if given.output_dir else identity.default_folder(config)
    choices, embedder = _stored_choices(folder, config, settings), None
    if not choices:
        choices, embedder = _new_choices(settings, data, machine, weights)
    settings = choices.settings
    encoder = encoder or open_encoder(given, str(settings.bert_model))
    encoder = dataclasses.replace(encoder, ignores_head=choices.began_in_format < 3)
    folder_for(config, settings, encoder)
    data = continuing.with_earlier_labels(data, encoder)
    spec = long_texts.in_windows(_spec(settings, data, encoder), choices)
    spec = _encoded_as(
        with_parts(spec, settings, usual_parts, extractor), choices.pair_encodings[0]
    )
    config = dataclasses.replace(with_model(config, spec, encoder), recipe=choices.to_json())
    asked_metric = settings.metric if given.metric or given.positive_label else None
    return TrainPlan(
        settings, spec, encoder, {HEAD: data}, extractor, config, folder,
        choices=choices, asked_metric=asked_metric, row_weights=weights, embedder=embedder,
    )  # fmt: skip


def _new_choices(
    settings: TrainSettings,
    data: Dataset,
    machine: Callable[[], Machine],
    weights: np.ndarray | None,
) -> tuple[Choices, Embedder | None]:
    name, standings, embedder = encoders.pick_encoder(settings, data, weights)
    if standings and standings.suffices and not settings.insists_on_fine_tuning:
        settings = dataclasses.replace(settings, fine_tune=False)
    choices = long_texts.choose_windows(settings, data, name) or choose(
        settings, data, machine() if settings.fine_tune else Machine.nominal(), name
    )
    reusable = not choices.settings.fine_tune and choices.settings.max_seq_length <= encoders.LENGTH
    return dataclasses.replace(choices, standings=standings), embedder if reusable else None


def _row_weights(sample_weight: np.ndarray, data: Dataset) -> np.ndarray:
    """Of the rows that were kept as examples, with a mean of 1."""
    weights = sample_weight[[example.id - 1 for example in data.splits["train"].examples]]
    if not weights.any():
        raise SpebertError("sample_weight is zero for every row.")
    return np.asarray(weights / weights.mean())


def _stored_choices(folder: Path, config: Config, given: TrainSettings) -> Choices | None:
    saved = None if given.overwrite else read_config(folder)
    if not (saved and saved.recipe and has_begun(folder, saved)):
        return None
    if identity.differences(saved, config):
        return None
    choices = Choices.from_json(saved.recipe, given)
    # --fine_tune=true is also the default, so a run's identity does not show that it was given.
    if given.insists_on_fine_tuning and not choices.settings.fine_tune:
        raise OtherRunError(
            f"{folder} holds a run whose encoder stayed frozen. To fine-tune, choose another "
            "--output_dir, or pass --overwrite to replace that run."
        )
    return choices


def _check(settings: TrainSettings, data: Dataset) -> None:
    train = data.splits["train"]
    if len({example.texts for example in train.examples}) < _FEWEST_ROWS:
        raise SpebertError(
            f"{train.table.name} has fewer than {_FEWEST_ROWS} distinct texts, which is too few "
            "to train on and score. Add rows."
        )
    if settings.class_weight != "none" and not data.question.exclusive:
        raise SpebertError("--class_weight is for one label a row. Drop it.")
    _positive_label(settings, data)
    refuse_corrections(train)
    idle = [f"--{name}" for name in OF_FINE_TUNING if getattr(settings, name) is not None]
    if idle and not settings.fine_tune:
        _log.warning("With --fine_tune=false, these have no effect: %s", ", ".join(idle))


def _positive_label(settings: TrainSettings, data: Dataset) -> str | None:
    if settings.positive_label is None:
        return None
    labels = {label_key(label): label for label in data.question.labels}
    if (key := label_key(label_spelling(settings.positive_label))) not in labels:
        known = f"the labels are {some(map(excerpt, labels.values()))}" if labels else "it has none"
        raise SpebertError(
            f"--positive_label={settings.positive_label} is no label of this file: {known}."
        )
    return labels[key]


def _spec(settings: TrainSettings, data: Dataset, encoder: Encoder) -> ModelSpec:
    """The encoder's own pooling, under a linear head on the normalised embedding."""
    head = HeadSpec(
        HEAD,
        data.question.head_kinds[0],
        data.is_pair,
        data.question.labels,
        data.question.score_range,
        pair_features="rich",
        dropout=settings.head_dropout,
        text_columns=data.splits["train"].text_columns,
        input_norm=_INPUT_NORM,
        positive_label=_positive_label(settings, data),
        file_layout=data.file_layout,
    )
    if earlier := continuing.earlier_head(encoder, data.question, is_pair=data.is_pair):
        head = dataclasses.replace(
            head, pair_features=earlier.pair_features, input_norm=earlier.input_norm
        )
    # Named prompts are left out: the model learns with the default one, which the tokenizer has.
    return dataclasses.replace(
        continuing.starting_spec(encoder, data),
        heads=(head,),
        max_seq_length=settings.max_seq_length,
        prompts={},
    )


def _encoded_as(spec: ModelSpec, pair_encoding: str) -> ModelSpec:
    """A siamese model scores a pair by its cosine."""
    (head,) = spec.heads
    if head.question.numeric:
        kind = "cosine_regression" if pair_encoding == "separate" else head.question.head_kinds[0]
        head = dataclasses.replace(head, kind=kind)
    return dataclasses.replace(spec, heads=(head,), pair_encoding=pair_encoding)


def steps_for(settings: TrainSettings, rows: int) -> int:
    if settings.max_steps is not None:
        return settings.max_steps
    return math.ceil(settings.num_train_epochs * math.ceil(rows / settings.train_batch_size))


def learning_rate_of(spec: ModelSpec, usual: float) -> float:
    """Half for a cosine: a sentence encoder is already near its best at comparing texts."""
    return usual / 2 if spec.heads[0].kind in ("match", "cosine_regression") else usual


def why_this_encoder(plan: TrainPlan) -> str:
    """For the log and the report. Empty unless the rows chose it."""
    if not (standings := plan.choices.standings):
        return ""
    words, name = standings.in_words(), str(plan.settings.bert_model)
    if name != standings.winner:
        words += f" There is time for the larger {name}, which takes its place."
    if standings.suffices and plan.config.settings["fine_tune"] and not plan.settings.fine_tune:
        words += (
            " It makes too few errors for fine-tuning to learn from, so it stays frozen. "
            "--fine_tune=true fine-tunes it anyway."
        )
    return f"{words} {encoders.cost_in_words(name, str(plan.settings.language))}"


def announce(plan: TrainPlan) -> None:
    choices, settings = plan.choices, plan.settings
    if reason := why_this_encoder(plan):
        _log.info("%s", reason)
    arithmetic = settings.mixed_precision.replace("none", "float32")
    _log.info(
        "Encoder: %s in %s, up to %d tokens (%.1f%% of rows are cut)",
        settings.bert_model, arithmetic, settings.max_seq_length, 100 * choices.share_cut,
    )  # fmt: skip
    held_out = f"{settings.dev_share:.1%} of the rows" if settings.dev_share else "the dev file"
    if plan.refits:
        is_partial = choices.scored_folds != settings.num_folds
        some_of = f"{choices.scored_folds} of " if is_partial else ""
        held_out = f"{some_of}{settings.num_folds} folds, then fitted on every row"
    if plan.rows.crossed:
        held_out = "people's labels, in folds"
    elif plan.rows.teaching is Teaching.MACHINE:
        held_out += ". These are a machine's labels, so the score is only the agreement with it"
    recipe = "a linear head on the frozen encoder"
    if plan.settings.fine_tune:
        recipe = _schedule(plan)
    elif windows := plan.spec.windows:
        ends = "first and last" if windows.most > 1 else "first"
        recipe = (
            "for long texts, linear heads on all their n-grams, and on the frozen encoder's "
            f"embedding of their {ends} {windows.length} tokens"
        )
    _log.info("Recipe: %s; scored on %s", recipe, held_out)
    seconds = choices.expected_seconds
    expected = f"{seconds / 60:.0f} minutes" if seconds >= 90 else f"{round(seconds + 4, -1):.0f} s"
    _log.info("Expect about %s. Run folder: %s", expected, plan.folder)


def _schedule(plan: TrainPlan) -> str:
    settings, steps = plan.settings, plan.settings.max_steps
    count, unit = (settings.num_train_epochs, "epoch") if steps is None else (steps, "step")
    rates = dict.fromkeys(
        f"{learning_rate_of(spec, settings.learning_rate or 0):g}" for spec in plan.specs
    )
    return (
        f"{count:.10g} {unit if count == 1 else f'{unit}s'} in batches of "
        f"{settings.train_batch_size} at a learning rate of {' (siamese) and '.join(rates)}"
    )
