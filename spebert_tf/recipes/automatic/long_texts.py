"""Whether `train` reads a file's texts as long ones, and in how many windows.

Fine-tuning on them takes an hour of a CPU, and reads only their beginning. So the encoder stays
frozen and reads a window at each end, and n-gram heads read every token.
"""

import dataclasses
import math

import numpy as np

from spebert_tf.data.examples import Dataset
from spebert_tf.hub.encoders import Encoder
from spebert_tf.inference.loading import can_use_gpu
from spebert_tf.model_folder.spec import LONGEST_TEXT, ModelSpec, Windows
from spebert_tf.recipes.automatic import choices as choosing
from spebert_tf.recipes.automatic import continuing
from spebert_tf.recipes.automatic.choices import Choices
from spebert_tf.settings.automatic import TrainSettings

MOST_EMBEDDED_ROWS = 5000  # The n-gram heads learn from the others too.
_LONG = 256  # Tokens.
_LONG_ON_A_GPU = 512
_SHARE_OF_LONG_TEXTS = 0.25
_WINDOW = 128
_MOST_WINDOWS = (2, 1)  # The head and the tail. Beside the n-grams, more add only time.
_SHARE_OF_TIME = 0.5  # Of --time_limit, for embedding.
_WEIGHTS = 2**20  # Of a weighting's 2-grams, so that many labels do not swell the model.
_BUCKETS = (2**15, 2**18)  # The least and the most.


def choose(settings: TrainSettings, problem: str, data: Dataset) -> Choices | None:
    """None unless the texts are long, and no flag asks for another way to read them."""
    if data.is_pair or settings.max_seq_length or settings.insists_on_fine_tuning:
        return None
    characters = np.array([len(example.texts[0]) for example in data.splits["train"].examples])
    if np.mean(characters > _LONG) < _SHARE_OF_LONG_TEXTS:  # Short texts need no tokenizer.
        return None
    encoder = choosing.open_encoder(settings, choosing.usual_encoder(settings, data))
    lengths = choosing.token_counts(data, encoder, joint=False)[:, 0]
    # On a GPU, fine-tuning is cheap, and stays for texts that the encoder can read whole.
    longest = _LONG_ON_A_GPU if settings.fine_tune and can_use_gpu() else _LONG
    if np.mean(lengths > longest) < _SHARE_OF_LONG_TEXTS:
        return None
    if continuing.earlier_head(encoder, data.target, is_pair=False):
        return None
    frozen = dataclasses.replace(settings, fine_tune=False)
    choices = choosing.choose(frozen, problem, data, choosing.frozen_machine())
    window = min(_WINDOW, encoder.config.max_length)
    most, seconds = _windows(settings, data, encoder, lengths=lengths, window=window)
    return dataclasses.replace(
        choices,
        max_seq_length=LONGEST_TEXT,
        windows=[window, most],
        share_cut=_share_cut(data, encoder),
        expected_seconds=seconds,
    )


def _share_cut(data: Dataset, encoder: Encoder) -> float:
    examples = data.splits["train"].examples
    texts = [example.texts[0] for example in examples[:: math.ceil(len(examples) / 200)]]
    longest = encoder.vocabulary.starts([t for t in texts if len(t) > LONGEST_TEXT], LONGEST_TEXT)
    return sum(len(ids) > LONGEST_TEXT - 2 for _, ids in longest) / len(texts)


def _windows(
    settings: TrainSettings, data: Dataset, encoder: Encoder, *, lengths: np.ndarray, window: int
) -> tuple[int, float]:
    """The most windows of a text, and the seconds that the run should then take."""
    rows = len(data.splits["train"].examples)
    others = sum(len(split.examples) for split in data.splits.values()) - rows
    rows = min(rows, MOST_EMBEDDED_ROWS)
    limit = 60 * (settings.time_limit or math.inf)
    for most in _MOST_WINDOWS:
        tokens = float(np.minimum(lengths, most * window).mean())
        seconds = choosing.frozen_seconds(encoder, tokens * (rows + others))
        if seconds <= _SHARE_OF_TIME * limit:
            break
    return most, min(seconds, limit)


def in_windows(spec: ModelSpec, choices: Choices) -> ModelSpec:
    """The model that the choices call for."""
    if not choices.windows:
        return spec
    buckets = int(np.clip(_WEIGHTS // spec.heads[0].units, *_BUCKETS))
    return dataclasses.replace(spec, windows=Windows(*choices.windows), ngram_buckets=buckets)
