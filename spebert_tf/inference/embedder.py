"""Texts to vectors, for one encoder. A head is fitted on these, whichever encoder gave them."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import chunks
from spebert_tf.inference.explaining.evidence import Texts
from spebert_tf.inference.loading import open_model, predictor_for
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.hub.encoders import EncoderFiles
from spebert_tf.models.hub.presets import PRESETS
from spebert_tf.models.hub.tensors import open_safetensors

_log = logging.getLogger(__name__)
_AT_ONCE = 1024


class Embedder:
    """Embeds each distinct example once. Vectors are [examples, sequences, size], not normalised.

    `embed` gives them for examples that are new. A siamese pair has two sequences.
    """

    def __init__(self, embed: Callable[[list[Texts]], np.ndarray]) -> None:
        self._embed = embed
        self._known: dict[Texts, np.ndarray] = {}

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """With the encoder's own prompt and pooling."""
        return cls(
            lambda new: np.concatenate(list(map(predictor.vectors, chunks(new, _AT_ONCE, tuple))))
        )

    @classmethod
    def named(cls, name: str, *, max_seq_length: int, batch_size: int | None = None) -> Self:
        """Of a preset, a hub name or a folder, on ONNX Runtime. `load(name)` is its Predictor."""
        model = open_model(name)
        length = min(max_seq_length, model.spec.encoder.max_length)
        spec = dataclasses.replace(model.spec, max_seq_length=length)
        model = dataclasses.replace(model, spec=spec)
        return cls.of(predictor_for(model, "builtin", batch_size=batch_size, on_tensorflow=False))

    def __call__(self, examples: Sequence[Texts]) -> np.ndarray:
        if new := [example for example in dict.fromkeys(examples) if example not in self._known]:
            self._known.update(zip(new, self._embed(new), strict=True))
        return np.array([self._known[example] for example in examples])


def fetched_encoders(presets: Iterable[str], *, most: int | None = None) -> list[str]:
    """The first `most` that are in the cache or can be fetched, whole. At least one must be."""
    names: list[str] = []
    errors: dict[str, SpebertError] = {}
    for name in presets:
        if (hub_name := PRESETS[name].hub_name) not in errors and len(names) != most:
            try:
                with open_safetensors(EncoderFiles.named(name).weights()):
                    names.append(name)
            except SpebertError as error:
                errors[hub_name] = error
    for hub_name, cause in errors.items():
        if not names:
            raise cause
        _log.warning("Going on without %s, which may suit these texts better. %s", hub_name, cause)
    return names
