"""What `train` chooses where no flag is given: the encoder, the length and the schedule."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data.examples import Dataset
from spebert_tf.data.tables.cells import parse_number
from spebert_tf.inference.embedder import fetched_encoders
from spebert_tf.learning.contest import suits_hedge
from spebert_tf.models.hub.encoders import Encoder, find_encoder
from spebert_tf.models.hub.presets import PRESETS, find_preset
from spebert_tf.models.stored.seen import Seen
from spebert_tf.recipes.timing import SET_UP_SECONDS, Machine
from spebert_tf.recipes.train import continuing
from spebert_tf.recipes.train.encoders import Standings
from spebert_tf.recipes.train.rows import SMALL_FILE, held_out_rows
from spebert_tf.runs.config import FORMAT_VERSION

_log = logging.getLogger(__name__)

SAMPLED_ROWS = (SMALL_FILE, 20_000)  # The least and the most that a blend's head is fitted on.
_CONTRASTIVE_ROWS = 250  # On more, training through the head does as well.
_CONTRASTIVE_LABELS = 8  # With more, a batch has too few pairs that share a label.
_LENGTHS = (128, 256, 512)
_MOST_ROWS_FOR_IT = 200_000
_MOST_EMBEDDING = 0.75  # Of the time. Past this, too little is left to fine-tune.
_LEEWAY = 4
_FEWEST_STEPS = 80
_MOST_EPOCHS = 10.0
_EPOCHS = ((20_000, 3), (100_000, 2), (math.inf, 1))  # By the most rows.
_SHORT_ROWS = range(120, 1001)  # They train for a share of the epochs, at a higher learning rate.
_SHORT_ROWS_OF_UPPER_LAYERS = range(120, SMALL_FILE + 1)
_SHORT_SPEED = 1.5
_MOST_QUESTIONS = 3  # That raise the learning rate. At twice the usual one, e5 began to lose.
_CHOSEN_SETTINGS = (
    "problem_type", "bert_model", "max_seq_length", "train_batch_size", "num_train_epochs",
    "learning_rate", "num_folds", "dev_share", "mixed_precision", "fine_tune",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Choices:
    """The settings with every gap filled, and what no setting says.

    The run stores them, and resumes with them on any machine.
    """

    settings: TrainSettings
    pair_encodings: list[str]  # Those to try.
    share_cut: float
    expected_seconds: float
    contrastive: bool  # The encoder learns from pairs of rows, and not through the head.
    ordinal: bool  # The labels may be in order, so an ordinal head is tried too.
    scored_folds: int  # How many of the folds are trained.
    windows: list[int] | None = None  # For long texts, their length and the most of one text.
    began_in_format: int = FORMAT_VERSION  # A resumed run must deal its rows as it did then.
    hedged: bool = False  # As in `Learner`.
    fixed_layers: int = 0  # The encoder's lowest, which fine-tuning leaves as they are.
    standings: Standings | None = None  # If the rows chose the encoder.

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "settings"}
        own["standings"] = self.standings and self.standings._asdict()
        return {name: getattr(self.settings, name) for name in _CHOSEN_SETTINGS} | own

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], given: TrainSettings) -> "Choices":
        settings = dataclasses.replace(given, **{name: stored[name] for name in _CHOSEN_SETTINGS})
        own = {name: value for name, value in stored.items() if name not in _CHOSEN_SETTINGS}
        if own.get("standings"):
            own["standings"] = Standings(**own["standings"])
        return cls(settings, **own)


def choose(settings: TrainSettings, data: Dataset, machine: Machine, name: str) -> Choices:
    """For the encoder `name`, or with time to spare a larger one; and the epochs that fit."""
    rows = len(data.splits["train"].examples)
    picked, choices = name, _for_encoder(name, settings, data, machine)
    seconds = settings.time_limit and 0.8 * 60 * settings.time_limit
    if not settings.fine_tune:
        return choices
    # mpnet is minilm's larger sibling, and on many rows it learns what any small encoder knows.
    suits_mpnet = name == "minilm" or (data.language.split("-")[0] == "en" and rows > SMALL_FILE)
    if suits_mpnet and not (settings.bert_model or settings.init_checkpoint):
        larger = PRESETS["mpnet"].cost / PRESETS[name].cost
        work = larger * (choices.expected_seconds - SET_UP_SECONDS)
        roomy = machine.on_gpu and rows <= _MOST_ROWS_FOR_IT
        if work + 2 * SET_UP_SECONDS <= seconds if seconds else roomy:
            (name,) = fetched_encoders(["mpnet", name], most=1)
            choices = _for_encoder(name, settings, data, machine)
    if not seconds:
        return choices
    untrained = dataclasses.replace(settings, num_train_epochs=0, max_steps=None)
    fixed = _for_encoder(name, untrained, data, machine).expected_seconds
    if fixed - SET_UP_SECONDS > _MOST_EMBEDDING * seconds:
        reason = "Preparing and scoring the rows would leave little of --time_limit to fine-tune"
        if not settings.insists_on_fine_tuning:
            _log.warning("%s, so the encoder stays frozen", reason)
            frozen = dataclasses.replace(settings, fine_tune=False)
            return choose(frozen, data, Machine.nominal(), picked)
        _log.warning("%s, and the limit may be passed. --fine_tune=false keeps it", reason)
    if settings.num_train_epochs is not None or settings.max_steps is not None:
        return choices
    work = max(choices.expected_seconds - fixed, 1)
    # More than twice the usual epochs would overfit.
    stretch = min(max((seconds - fixed) / work, 0.01), 2)
    # The estimate may be too cautious, and a deadline can shorten a schedule but not lengthen it.
    planned = max(stretch, min(_LEEWAY * stretch, 1))
    epochs = round(choices.settings.num_train_epochs * planned, 3)
    return dataclasses.replace(
        choices,
        settings=dataclasses.replace(choices.settings, num_train_epochs=epochs),
        expected_seconds=fixed + work * stretch,
    )


def open_encoder(settings: TrainSettings, name: str) -> Encoder:
    named = None if settings.init_checkpoint and not settings.bert_model else name
    length = settings.max_seq_length or 5
    return find_encoder(dataclasses.replace(settings, bert_model=named, max_seq_length=length))


def _for_encoder(name: str, settings: TrainSettings, data: Dataset, machine: Machine) -> Choices:
    encoder, rows = open_encoder(settings, name), len(data.splits["train"].examples)
    config, encodings = encoder.config, _pair_encodings(settings, data)
    lengths = token_counts(data, encoder, joint="joint" in encodings)
    enough = next((n for n in _LENGTHS if np.mean(lengths <= n) >= 0.95), _LENGTHS[-1])
    if data.question.by_topic:  # A later, longer comment may raise a topic in its last sentence.
        enough = _LENGTHS[-1]
    length = settings.max_seq_length or min(enough, config.max_length)
    contrastive = _is_contrastive(settings, data, encoder)
    # Where texts are ranked, a batch is also each question's wrong answers.
    batch_size = settings.train_batch_size or (
        16 if rows <= 500 and not data.question.ranked else 32
    )
    epochs, learning_rate = _schedule(
        settings, data, encoder, batch_size=batch_size, contrastive=contrastive
    )
    folds, scored_folds, dev_share = held_out_rows(settings, data, Seen.read(encoder.source.folder))
    fixed_layers = _fixed_layers(encoder)

    tokens = float(np.minimum(lengths, length).mean()) * len(lengths[0])
    others = sum(len(split.examples) for key, split in data.splits.items() if key != "train")
    seconds = machine.seconds(config, embedded=tokens * (others + rows))
    if settings.fine_tune:
        steps = settings.max_steps or epochs * math.ceil(rows / batch_size)
        sampled = min(rows, float(np.clip(steps * batch_size / 3, *SAMPLED_ROWS)))
        passes = 2 * scored_folds + 2 if folds > 1 else 2
        steps *= len(encodings) * (1 + scored_folds * (1 - 1 / folds))
        seconds = machine.seconds(
            config,
            embedded=len(encodings)
            * tokens
            * (others + passes * min(sampled + dev_share * rows, rows)),
            trained=steps * min(batch_size, rows) * tokens,
            steps=steps,
            tuned_share=1 - fixed_layers / max(config.num_hidden_layers, 1),
            records=len(encodings) * (rows + others),
        )
    chosen = dataclasses.replace(
        settings,
        bert_model=encoder.name,
        max_seq_length=length,
        train_batch_size=batch_size,
        num_train_epochs=epochs,
        learning_rate=learning_rate,
        num_folds=folds,
        dev_share=dev_share,
        mixed_precision=(settings.fine_tune and settings.mixed_precision) or machine.precision,
    )
    return Choices(
        chosen,
        pair_encodings=encodings,
        share_cut=float(np.mean((lengths > length).any(axis=1))),
        expected_seconds=seconds,
        contrastive=contrastive,
        ordinal=may_be_ordinal(data, encoder),
        scored_folds=scored_folds,
        hedged=suits_hedge(rows, len(data.question.labels)) and not data.is_pair,
        fixed_layers=fixed_layers,
    )


def _fixed_layers(encoder: Encoder) -> int:
    preset, layers = find_preset(encoder.name), encoder.config.num_hidden_layers
    return max(layers - preset.tuned_layers, 0) if preset and preset.tuned_layers else 0


def _schedule(
    settings: TrainSettings, data: Dataset, encoder: Encoder, *, batch_size: int, contrastive: bool
) -> tuple[float, float]:
    """The epochs and the learning rate."""
    rows = len(data.splits["train"].examples)
    usual = next(count for limit, count in _EPOCHS if rows <= limit)
    most = _MOST_EPOCHS * (2 if contrastive else 1)  # A head would have learnt them by heart.
    epochs = min(max(usual, _FEWEST_STEPS * batch_size / rows), most)
    # 1e-4 for MiniLM, 3e-5 at base size and 2e-5 at large.
    learning_rate = float(f"{1e-4 * (384 / encoder.config.hidden_size) ** 1.7:.1g}")
    if _fixed_layers(encoder) and not contrastive:  # The upper layers must move farther alone.
        learning_rate *= 2
    taught = 1 if settings.tuned_question else max(len(data.each), 1)
    # Adam's step has one length, of which each of n unrelated questions gets 1 / sqrt(n).
    learning_rate *= math.sqrt(min(taught, _MOST_QUESTIONS))
    if _suits_short_schedule(settings, data, encoder):
        learning_rate *= _SHORT_SPEED
        epochs /= _SHORT_SPEED if taught == 1 else 1
    return (
        round(epochs, 1) if settings.num_train_epochs is None else settings.num_train_epochs,
        float(f"{learning_rate:.2g}") if settings.learning_rate is None else settings.learning_rate,
    )


def _suits_short_schedule(settings: TrainSettings, data: Dataset, encoder: Encoder) -> bool:
    """For an encoder that was pretrained to embed texts, unless a flag shapes the schedule."""
    flags = ("num_train_epochs", "max_steps", "learning_rate", "train_batch_size", "time_limit")
    suited = _SHORT_ROWS_OF_UPPER_LAYERS if _fixed_layers(encoder) else _SHORT_ROWS
    return (
        encoder.is_sentence_encoder
        and not encoder.source.is_model_folder
        and len(data.splits["train"].examples) in suited
        and (data.question.exclusive or data.question.numeric)
        and not data.is_pair
        and all(getattr(settings, flag) is None for flag in flags)
    )


def may_be_ordinal(data: Dataset, encoder: Encoder) -> bool:
    """Numbers may be ratings or mere ids, which the held-out rows will tell apart."""
    labels = data.question.labels
    numbered = len(labels) > 2 and None not in map(parse_number, labels)
    inherited = continuing.earlier_head(encoder, data)
    return data.question.exclusive and numbered and not inherited


def _is_contrastive(settings: TrainSettings, data: Dataset, encoder: Encoder) -> bool:
    """For a few labelled texts, unless a head is inherited or must score the epochs."""
    rows, labels = len(data.splits["train"].examples), len(data.question.labels)
    few = rows <= _CONTRASTIVE_ROWS and labels <= _CONTRASTIVE_LABELS
    has_pairs = (settings.train_batch_size or math.inf) >= 2 * labels
    needs_head = settings.watches_epochs or continuing.earlier_head(encoder, data)
    is_text_and_label = data.question.exclusive and not (data.is_pair or data.each)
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
    if data.question.ranked:
        if asked == "joint":
            raise SpebertError("Matching pairs need a siamese model. Drop --pair_encoding.")
        return ["separate"]
    if asked == "auto" and not settings.fine_tune:  # A frozen encoder cannot compare joined texts.
        return ["separate"]
    return {"auto": ["separate", "joint"], "joint": ["joint"], "siamese": ["separate"]}[asked]


def leading_metric(settings: TrainSettings, data: Dataset) -> str:
    question = data.question
    if settings.metric and settings.metric not in question.metrics:
        raise SpebertError(
            f"--metric={settings.metric} does not suit this problem. Choose one of "
            f"{', '.join(question.metrics)}."
        )
    if settings.positive_label and question.exclusive:
        return settings.metric or "f1"
    return settings.metric or question.usual_metric(is_pair=data.is_pair)
