"""What `train` chooses where no flag is given: the encoder, the length and the schedule."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.core.cores import usable_cores
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.examples import Dataset
from spebert_tf.hub.encoders import Encoder, find_encoder
from spebert_tf.recipes.automatic import continuing, held_out, schedule
from spebert_tf.runs.config import Config
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.tables.cells import parse_number
from spebert_tf.targets.label import Label
from spebert_tf.targets.match import Match

_log = logging.getLogger(__name__)
# The least and the most that a blend's head is fitted on.
SAMPLED_ROWS = (held_out.SMALL_FILE, 20_000)
_CONTRASTIVE_ROWS = 250  # On more, training through the head does as well.
_CONTRASTIVE_LABELS = 8  # With more, a batch has too few pairs that share a label.
_LENGTHS = (128, 256, 512)
_LARGER_ENCODER = 8  # mpnet's arithmetic over minilm's.
_MOST_ROWS_FOR_IT = 200_000
_SET_UP_SECONDS = 20  # Loading, tracing, saving and reporting.
_FROZEN_SET_UP_SECONDS = 5
_SECONDS_FOR_A_RECORD = 2e-4  # To write it and index it, whether or not it is trained on.
_FLOPS_OF_A_CORE = 7e10  # Only the frozen recipe's estimate of its time goes by it.
_MOST_EMBEDDING = 0.75  # Of the time. Past this, too little is left to fine-tune.
_SHARE_OF_PEAK = 0.5  # Of a large matrix multiplication's speed, which a whole step reaches.
_TOKENS_IN_AN_UPDATE = 150  # The optimiser's work, as tokens.


class Machine(NamedTuple):
    on_gpu: bool
    precision: str  # The fastest --mixed_precision.
    flops: float


@dataclasses.dataclass(frozen=True)
class Choices:
    """The run stores them, and resumes with them on any machine."""

    problem_type: str
    bert_model: str
    max_seq_length: int
    train_batch_size: int
    num_train_epochs: float
    learning_rate: float
    num_folds: int
    dev_share: float  # 0 with folds, or with a dev file.
    mixed_precision: str
    pair_encodings: list[str]  # Those to try.
    share_cut: float
    expected_seconds: float
    contrastive: bool = False  # The encoder learns from pairs of rows, and not through the head.
    ordinal: bool = False  # The labels may be in order, so an ordinal head is tried too.
    # The defaults are what a run of release 0.2 did.
    scored_folds: int | None = None  # How many of the folds are trained. None is all.
    pins_stock_answers: bool = False  # See `learning.folds.dominant`.
    reads_hub_heads: bool = False  # A hub classifier's head is kept.
    fine_tune: bool = True
    windows: list[int] | None = None  # For long texts, their length and the most of one text.

    @classmethod
    def of(cls, config: Config) -> "Choices":
        return cls(**config.recipe or {})


def choose(settings: TrainSettings, problem: str, data: Dataset, machine: Machine) -> Choices:
    """With a time limit, the largest encoder that fits, and as many epochs as fit it."""
    rows = len(data.splits["train"].examples)
    name = usual_encoder(settings, data)
    choices = _for_encoder(name, settings, problem, data, machine)
    seconds = settings.time_limit and 0.8 * 60 * settings.time_limit
    if not settings.fine_tune:
        return choices
    if name == "minilm" and not (settings.bert_model or settings.init_checkpoint):
        work = _LARGER_ENCODER * (choices.expected_seconds - _SET_UP_SECONDS)
        roomy = machine.on_gpu and rows <= _MOST_ROWS_FOR_IT
        if work + 2 * _SET_UP_SECONDS <= seconds if seconds else roomy:
            name = "mpnet"
            choices = _for_encoder(name, settings, problem, data, machine)
    if not seconds:
        return choices
    untrained = dataclasses.replace(settings, num_train_epochs=0, max_steps=None)
    fixed = _for_encoder(name, untrained, problem, data, machine).expected_seconds
    if fixed - _SET_UP_SECONDS > _MOST_EMBEDDING * seconds:
        reason = "Preparing and scoring the rows would leave little of --time_limit to fine-tune"
        if not settings.insists_on_fine_tuning:
            _log.warning("%s, so the encoder stays frozen", reason)
            frozen = dataclasses.replace(settings, fine_tune=False)
            return choose(frozen, problem, data, frozen_machine())
        _log.warning("%s, and the limit may be passed. --fine_tune=false keeps it", reason)
    if settings.num_train_epochs is not None or settings.max_steps is not None:
        return choices
    work = max(choices.expected_seconds - fixed, 1)
    # More than twice the usual epochs would overfit.
    stretch = min(max((seconds - fixed) / work, 0.01), 2)
    return dataclasses.replace(
        choices,
        num_train_epochs=round(choices.num_train_epochs * stretch, 3),
        expected_seconds=fixed + work * stretch,
    )


def usual_encoder(settings: TrainSettings, data: Dataset) -> str:
    english = data.language.split("-")[0] == "en"
    return settings.bert_model or ("minilm" if english else "multilingual-minilm")


def frozen_machine() -> Machine:
    return Machine(False, "none", _FLOPS_OF_A_CORE * usable_cores())


def frozen_seconds(encoder: Encoder, tokens: float) -> float:
    """How long a run that only embeds so many tokens takes."""
    flop = 2 * encoder.config.multiplications * tokens
    return _FROZEN_SET_UP_SECONDS + flop / (_SHARE_OF_PEAK * frozen_machine().flops)


def open_encoder(settings: TrainSettings, name: str) -> Encoder:
    named = None if settings.init_checkpoint and not settings.bert_model else name
    length = settings.max_seq_length or 5
    return find_encoder(dataclasses.replace(settings, bert_model=named, max_seq_length=length))


def _for_encoder(
    name: str, settings: TrainSettings, problem: str, data: Dataset, machine: Machine
) -> Choices:
    encoder, rows = open_encoder(settings, name), len(data.splits["train"].examples)
    config, encodings = encoder.config, _pair_encodings(settings, data)
    lengths = token_counts(data, encoder, joint="joint" in encodings)
    enough = next((n for n in _LENGTHS if np.mean(lengths <= n) >= 0.95), _LENGTHS[-1])
    length = settings.max_seq_length or min(enough, config.max_length)

    contrastive = _is_contrastive(settings, data, encoder)
    negatives = isinstance(data.target, Match)  # A batch is also each question's wrong answers.
    batch_size = settings.train_batch_size or (16 if rows <= 500 and not negatives else 32)
    epochs, learning_rate = schedule.choose(
        settings, data, encoder, batch_size=batch_size, contrastive=contrastive
    )
    folds, scored_folds, dev_share = held_out.choose(settings, data)

    steps = settings.max_steps or epochs * math.ceil(rows / batch_size)
    tokens = float(np.minimum(lengths, length).mean()) * len(lengths[0])
    fits = 1 + scored_folds * (1 - 1 / folds)
    trained = fits * steps * (min(batch_size, rows) * tokens + _TOKENS_IN_AN_UPDATE)
    others = sum(len(split.examples) for key, split in data.splits.items() if key != "train")
    sampled = min(rows, float(np.clip(steps * batch_size / 3, *SAMPLED_ROWS)))
    passes = 2 * scored_folds + 2 if folds > 1 else 2
    embedded = tokens * (others + passes * min(sampled + dev_share * rows, rows))
    set_up = _SET_UP_SECONDS + len(encodings) * (rows + others) * _SECONDS_FOR_A_RECORD
    if not settings.fine_tune:
        trained, embedded, set_up = 0, tokens * (others + rows), _FROZEN_SET_UP_SECONDS
    flop = len(encodings) * config.multiplications * (6 * trained + 2 * embedded)
    return Choices(
        problem_type=problem,
        bert_model=encoder.name,
        max_seq_length=length,
        train_batch_size=batch_size,
        num_train_epochs=epochs,
        learning_rate=learning_rate,
        num_folds=folds,
        dev_share=dev_share,
        mixed_precision=(settings.fine_tune and settings.mixed_precision) or machine.precision,
        pair_encodings=encodings,
        share_cut=float(np.mean((lengths > length).any(axis=1))),
        expected_seconds=set_up + flop / (_SHARE_OF_PEAK * machine.flops),
        contrastive=contrastive,
        ordinal=_may_be_ordinal(data, encoder),
        scored_folds=scored_folds,
        pins_stock_answers=True,
        reads_hub_heads=True,
        fine_tune=settings.fine_tune,
    )


def _may_be_ordinal(data: Dataset, encoder: Encoder) -> bool:
    """Numbers may be ratings or mere ids, which the held-out rows will tell apart."""
    labels = data.target.labels
    numbered = len(labels) > 2 and None not in map(parse_number, labels)
    inherited = continuing.earlier_head(encoder, data.target, is_pair=data.is_pair)
    return isinstance(data.target, Label) and numbered and not inherited


def _is_contrastive(settings: TrainSettings, data: Dataset, encoder: Encoder) -> bool:
    """For a few labelled texts, unless a head is inherited or must score the epochs."""
    rows, labels = len(data.splits["train"].examples), len(data.target.labels)
    few = rows <= _CONTRASTIVE_ROWS and labels <= _CONTRASTIVE_LABELS
    has_pairs = (settings.train_batch_size or math.inf) >= 2 * labels
    needs_head = settings.watches_epochs or continuing.earlier_head(
        encoder, data.target, is_pair=data.is_pair
    )
    is_text_and_label = isinstance(data.target, Label) and not data.is_pair
    return settings.fine_tune and is_text_and_label and few and has_pairs and not needs_head


def token_counts(data: Dataset, encoder: Encoder, *, joint: bool) -> np.ndarray:
    """[rows, sequences], for a sample of the rows, with the tokens that frame a sequence."""
    examples: Sequence[tuple[str, ...]] = [e.texts for e in data.splits["train"].examples]
    examples = examples[:: math.ceil(len(examples) / 3000)]
    texts = [text[:20_000] for example in examples for text in example]
    counts = np.reshape(encoder.vocabulary.count_tokens(texts), (len(examples), -1)) + 1
    return np.asarray(1 + (counts.sum(axis=1, keepdims=True) if joint else counts))


def _pair_encodings(settings: TrainSettings, data: Dataset) -> list[str]:
    asked = settings.pair_encoding
    if not data.is_pair:
        if asked != "auto":
            raise SpebertError("--pair_encoding is for two texts a row, and this file has one.")
        return ["joint"]
    if isinstance(data.target, Match):
        if asked == "joint":
            raise SpebertError("Matching pairs need a siamese model. Drop --pair_encoding.")
        return ["separate"]
    if asked == "auto" and not settings.fine_tune:  # A frozen encoder cannot compare joined texts.
        return ["separate"]
    return {"auto": ["separate", "joint"], "joint": ["joint"], "siamese": ["separate"]}[asked]


def leading_metric(settings: TrainSettings, data: Dataset) -> str:
    target = data.target
    if settings.metric and settings.metric not in target.metrics:
        raise SpebertError(
            f"--metric={settings.metric} does not suit this problem. Choose one of "
            f"{', '.join(target.metrics)}."
        )
    if settings.positive_label and isinstance(target, Label):
        return settings.metric or "f1"
    return settings.metric or target.usual_metric(is_pair=data.is_pair)
