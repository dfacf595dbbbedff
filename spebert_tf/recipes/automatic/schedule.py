"""The epochs and the learning rate of `train`, where no flag gives them."""

import math

from spebert_tf.data.examples import Dataset
from spebert_tf.hub.encoders import Encoder
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.label import Label
from spebert_tf.targets.number import Number

_FEWEST_STEPS = 80
_MOST_EPOCHS = 10.0
_EPOCHS = ((20_000, 3), (100_000, 2), (math.inf, 1))  # By the most rows.
_SHORT_ROWS = range(120, 1001)  # They train for a share of the epochs, at a higher learning rate.
_SHORT_SPEED = 1.5


def choose(
    settings: TrainSettings, data: Dataset, encoder: Encoder, *, batch_size: int, contrastive: bool
) -> tuple[float, float]:
    """The epochs and the learning rate."""
    rows = len(data.splits["train"].examples)
    usual = next(count for limit, count in _EPOCHS if rows <= limit)
    most = _MOST_EPOCHS * (2 if contrastive else 1)  # A head would have learnt them by heart.
    epochs = min(max(usual, _FEWEST_STEPS * batch_size / rows), most)
    # 1e-4 for MiniLM, 3e-5 at base size and 2e-5 at large.
    learning_rate = float(f"{1e-4 * (384 / encoder.config.hidden_size) ** 1.7:.1g}")
    if _suits_short_schedule(settings, data, encoder):
        return round(epochs / _SHORT_SPEED, 1), float(f"{learning_rate * _SHORT_SPEED:.2g}")
    return (
        round(epochs, 1) if settings.num_train_epochs is None else settings.num_train_epochs,
        learning_rate if settings.learning_rate is None else settings.learning_rate,
    )


def _suits_short_schedule(settings: TrainSettings, data: Dataset, encoder: Encoder) -> bool:
    """For an encoder that was pretrained to embed texts, unless a flag shapes the schedule."""
    flags = ("num_train_epochs", "max_steps", "learning_rate", "train_batch_size", "time_limit")
    return (
        encoder.is_sentence_encoder
        and not encoder.source.is_model_folder
        and len(data.splits["train"].examples) in _SHORT_ROWS
        and isinstance(data.target, Label | Number)
        and not data.is_pair
        and all(getattr(settings, flag) is None for flag in flags)
    )
