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
from spebert_tf.data.examples import Dataset, Giver
from spebert_tf.data.questionnaire import read_training_data
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.spelling import label_key, label_spelling
from spebert_tf.data.tables.table import Table
from spebert_tf.inference.embedder import Embedder
from spebert_tf.learning.contest import suits_hedge
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import Learner
from spebert_tf.learning.hierarchy import Nesting, find_nestings, with_implied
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
from spebert_tf.recipes.train.choices import (
    Choices,
    choose,
    leading_metric,
    may_be_ordinal,
    open_encoder,
)
from spebert_tf.recipes.train.rows import SMALL_FILE, Rows, Teaching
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

    @functools.cached_property
    def questions(self) -> list["TrainPlan"]:
        """A plan for each head: this one, unless there are several."""
        each = self.datasets[HEAD].each
        return [QuestionPlan.of(self, head) for head in self.spec.heads] if each else [self]

    @property
    def name(self) -> str:
        """Of one question's head."""
        return self.spec.heads[0].name

    def places(self, split: str) -> np.ndarray:
        """Where this plan's rows are among the whole run's."""
        return np.arange(len(self.rows.gold[split]))

    def own(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Those of the whole run's rows that this plan has, in its own numbering."""
        return np.searchsorted(self.places(split), rows[np.isin(rows, self.places(split))])

    def has(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Whether each of the whole run's rows has an answer that can score this plan's head."""
        return np.ones(len(rows), bool)

    def own_fold(self, fold: Fold) -> Fold:
        held = self.own(fold.split, fold.held[self.has(fold.split, fold.held)])
        return fold._replace(trained=self.own("train", fold.trained), held=held)

    def sample(self, count: int) -> np.ndarray:
        """Training rows, among which a question that few rows answer has enough."""
        rows = self.rows.sample(count)
        for question in self.questions:
            if 2 * len(question.rows.every) < len(self.rows.every):
                rows = np.union1d(rows, question.places("train")[question.rows.sample(SMALL_FILE)])
        return rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuestionPlan(TrainPlan):
    """One question of several, as a run of its own on the rows that answer it.

    They share the encoder, so a row is held out from all of them or from none.
    """

    whole: TrainPlan

    @classmethod
    def of(cls, whole: TrainPlan, head: HeadSpec) -> "QuestionPlan":
        data = whole.datasets[HEAD].each[head.name]
        settings = _settings_of(whole.settings, data)
        is_chosen_by = settings.metric or settings.positive_label
        settings = dataclasses.replace(settings, metric=leading_metric(settings, data))
        suits = suits_hedge(len(data.splits["train"].examples), len(data.question.labels))
        choices = dataclasses.replace(
            whole.choices,
            ordinal=may_be_ordinal(data, whole.encoder),
            hedged=bool(whole.choices.windows) or (suits and not data.is_pair),
        )
        return cls(
            settings, whole.spec.alone(head), whole.encoder, {HEAD: data}, whole.extractor,
            whole.config, whole.folder, choices=choices, row_weights=None, whole=whole,
            asked_metric=settings.metric if is_chosen_by else None,
        )  # fmt: skip

    @functools.cached_property
    def _places(self) -> dict[str, np.ndarray]:
        every = self.whole.datasets[HEAD].splits
        return {
            name: np.searchsorted(
                [e.id for e in every[name].examples], [e.id for e in own.examples]
            )
            for name, own in self.datasets[HEAD].splits.items()
        }

    def places(self, split: str) -> np.ndarray:
        return self._places[split]

    def has(self, split: str, rows: np.ndarray) -> np.ndarray:
        examples = self.datasets[HEAD].splits[split].examples
        unfit = (Giver.GUESS, Giver.CORRECTION)
        is_given = [e.answer is not None and e.giver not in unfit for e in examples]
        return np.isin(rows, self.places(split)[is_given])

    @functools.cached_property
    def rows(self) -> Rows:
        balanced = self.settings.class_weight == "balanced"
        return self.whole.rows.part(self.datasets[HEAD], self._places, balanced=balanced)

    @functools.cached_property
    def folds(self) -> list[Fold]:
        return [own for own in map(self.own_fold, self.whole.folds) if len(own.held)]


def plan_training(
    given: TrainSettings,
    tables: Mapping[str, Table],
    machine: Callable[[], Machine],
    sample_weight: np.ndarray | None = None,
) -> TrainPlan:
    """The run's identity is what was given. `machine` is called only if a choice is due."""
    problem, data = read_training_data(given, tables)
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
        metric=given.metric if data.each else leading_metric(given, data),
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
    if data.question.by_topic and settings.problem_type != problem:  # An earlier release began it.
        data = dataclasses.replace(data, question=LabelSet(data.question.labels))
    encoder = encoder or open_encoder(given, str(settings.bert_model))
    encoder = dataclasses.replace(encoder, ignores_head=choices.began_in_format < 3)
    folder_for(config, settings, encoder)
    data = continuing.with_earlier_labels(data, encoder)
    nestings = find_nestings(data.each)
    if nestings and Teaching.of(data) is Teaching.PEOPLE:
        data = with_implied(data, nestings)
    spec = long_texts.in_windows(_spec(settings, data, encoder, nestings), choices)
    spec = _encoded_as(
        with_parts(spec, settings, usual_parts, extractor), choices.pair_encodings[0]
    )
    learns_queries = spec.together and settings.fine_tune
    if spec.can_attend and (learns_queries or continuing.has_queries(encoder, spec)):
        spec = spec.attending()
    config = dataclasses.replace(with_model(config, spec, encoder), recipe=choices.to_json())
    asked_metric = settings.metric if given.metric or given.positive_label else None
    plan = TrainPlan(
        settings, spec, encoder, {HEAD: data}, extractor, config, folder,
        choices=choices, asked_metric=asked_metric, row_weights=weights, embedder=embedder,
    )  # fmt: skip
    for question in plan.questions if data.each else ():
        _check_held_out(question, plan.spec)
    return plan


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
    each = list(data.each.values()) or [data]
    if settings.class_weight != "none" and not any(own.question.exclusive for own in each):
        raise SpebertError("--class_weight is for one label a row. Drop it.")
    if data.question.by_topic and (data.is_pair or settings.fusion != "none"):
        raise SpebertError(
            "Topics with their sentiments are read from one text a row, with a fusion of their "
            "own. Drop --fusion, pass --text_pair_column=none, or pass --problem_type=multi_label."
        )
    if settings.tuned_question not in (None, *data.each):
        asked = some(data.each) or "--label_column names only one"
        raise SpebertError(f"--tuned_question must be one of several questions: {asked}.")
    suited = [_settings_of(settings, own) for own in each]
    if not any(own.positive_label for own in suited):
        _positive_label(settings, each[0])
    if not any(own.metric for own in suited):
        leading_metric(settings, each[0])
    if len(set(map(Teaching.of, each))) > 1:
        raise SpebertError(
            "A machine's columns must teach every question alike: each needs one, and people's "
            "labels of 20 rows or more for all of them or for none. Or train a model for each."
        )
    for own in each:
        refuse_corrections(own.splits["train"])
    idle = [f"--{name}" for name in OF_FINE_TUNING if getattr(settings, name) is not None]
    if idle and not settings.fine_tune:
        _log.warning("With --fine_tune=false, these have no effect: %s", ", ".join(idle))


def _settings_of(settings: TrainSettings, data: Dataset) -> TrainSettings:
    """Of several questions, each takes the flags that suit it."""
    question, positive = data.question, label_key(label_spelling(settings.positive_label or ""))
    if positive not in map(label_key, question.labels):
        settings = dataclasses.replace(settings, positive_label=None, threshold=None)
    return dataclasses.replace(
        settings,
        metric=settings.metric if settings.metric in question.metrics else None,
        class_weight=settings.class_weight if question.exclusive else "none",
    )


def _check_held_out(question: TrainPlan, spec: ModelSpec) -> None:
    name, held = excerpt(question.name), sum(len(fold.held) for fold in question.folds)
    if held < _FEWEST_ROWS or not all(len(fold.trained) for fold in question.folds):
        raise SpebertError(
            f"The question {name} has too few rows: only {held} of the held-out ones answer it. "
            "Label more, hold out more with --num_folds=3, or leave it out of --label_column."
        )
    if question.settings.positive_label and spec.is_nested(spec.head(question.name)):
        raise SpebertError(
            f"The question {name} is part of a hierarchy, which a threshold for --positive_label "
            "would break. Drop it: `spebert predict --min_recall` catches a label without one."
        )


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


def _spec(
    settings: TrainSettings, data: Dataset, encoder: Encoder, nestings: Mapping[str, Nesting]
) -> ModelSpec:
    """The encoder's own pooling, under a linear head for each question."""
    each = data.each or {HEAD: data}
    heads = [_head(name, _settings_of(settings, own), own, encoder) for name, own in each.items()]
    # Named prompts are left out: the model learns with the default one, which the tokenizer has.
    return dataclasses.replace(
        continuing.starting_spec(encoder, next(iter(each.values()))),
        heads=tuple(
            dataclasses.replace(head, **nestings[head.name]._asdict())
            if head.name in nestings
            else head
            for head in heads
        ),
        max_seq_length=settings.max_seq_length,
        prompts={},
        together=bool(data.each),
        queries=0,
    )


def _head(name: str, settings: TrainSettings, data: Dataset, encoder: Encoder) -> HeadSpec:
    """It reads the normalised embedding."""
    head = HeadSpec(
        name,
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
    if earlier := continuing.earlier_head(encoder, data):
        head = dataclasses.replace(
            head, pair_features=earlier.pair_features, input_norm=earlier.input_norm
        )
    return head


def _encoded_as(spec: ModelSpec, pair_encoding: str) -> ModelSpec:
    """A siamese model scores a pair by its cosine."""
    kind = "cosine_regression" if pair_encoding == "separate" else "regression"
    heads = (dataclasses.replace(h, kind=kind) if h.question.numeric else h for h in spec.heads)
    return dataclasses.replace(spec, heads=tuple(heads), pair_encoding=pair_encoding)


def steps_for(settings: TrainSettings, rows: int) -> int:
    if settings.max_steps is not None:
        return settings.max_steps
    return math.ceil(settings.num_train_epochs * math.ceil(rows / settings.train_batch_size))


def learning_rate_of(spec: ModelSpec, usual: float) -> float:
    """Half for a cosine: a sentence encoder is already near its best at comparing texts."""
    return usual / 2 if spec.heads[0].kind in ("match", "cosine_regression") else usual
