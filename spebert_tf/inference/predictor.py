"""A trained model that takes text."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.streams import chunks
from spebert_tf.data import limits
from spebert_tf.data.rows import cell_text, clean_text, refuse_table
from spebert_tf.inference.embedder import Embedder, Embeddings
from spebert_tf.modeling.dropout import Noise
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.parts.labeller import Labeller
from spebert_tf.records.features import Encoded, Featurizer

EXAMPLES_AT_ONCE = 4096


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What a model says about one text or pair.

    Attributes:
        label: the likeliest label, or None for a score.
        probabilities: by label, in sorted order; empty for a score.
        score: the score, or None for a label.
        truncated: whether the model saw only the start of the text.
        pooled_words: with `explain`, the words that part pooling averaged.
        gate_weight: with `explain` and `wmean` fusion, the weight of [CLS] against those words.
    """

    label: str | None
    probabilities: dict[str, float]
    score: float | None
    truncated: bool
    pooled_words: tuple[str, ...] | None = None
    gate_weight: float | None = None


class Predictor:
    """What `spebert_tf.load` returns. Its parser's workers end with it, or at `close`."""

    def __init__(
        self, model: SentenceModel, labeller: Labeller | None, batch_size: int | None = None
    ) -> None:
        spec = model.spec
        self._model = model
        self._labeller = labeller
        self._featurizer = Featurizer(
            model.vocabulary, spec.max_seq_length, spec.pair_encoding, labeller
        )
        self._embedder = Embedder(model, batch_size, tag=labeller is None)

    @property
    def heads(self) -> tuple[str, ...]:
        """The names of the model's tasks."""
        return tuple(self._model.heads)

    def labels(self, head: str | None = None) -> tuple[str, ...]:
        """A task's labels in sorted order; none for scores."""
        return self._model.spec.head(head).labels

    def predict(
        self,
        texts: Iterable[str | Sequence[str]],
        *,
        head: str | None = None,
        explain: bool = False,
    ) -> list[Prediction]:
        """Predicts each text, or each pair of texts, in order. A lone string counts as one text.

        Args:
            texts: strings, or pairs of strings for a model that was trained on pairs.
            head: the task, if the model has several.
            explain: also give `pooled_words` and `gate_weight`.
        """
        spec = self._model.spec.head(head)
        layer = self._model.heads[spec.name]
        predictions = []
        for examples, encoded, embeddings in self._run(texts, 2 if spec.is_pair else 1):
            outputs = layer.predictions(layer.logits(embeddings.vectors, Noise())).numpy()
            for index, output in enumerate(outputs.tolist()):
                cut = encoded[index].truncated
                if spec.labels:
                    by_label = dict(zip(spec.labels, output, strict=True))
                    found = Prediction(max(by_label, key=by_label.__getitem__), by_label, None, cut)
                else:
                    found = Prediction(None, {}, output, cut)
                if explain:
                    own = slice(index * layer.sequences, (index + 1) * layer.sequences)
                    gate = float(embeddings.gates[own].mean())
                    found = dataclasses.replace(
                        found,
                        pooled_words=_pooled_words(
                            examples[index], encoded[index], embeddings.masks[own]
                        ),
                        gate_weight=None if math.isnan(gate) else gate,
                    )
                predictions.append(found)
        return predictions

    def encode(self, texts: str | Iterable[str]) -> np.ndarray:
        """The float32 embedding of each text, [texts, size], or of a lone string, [size]."""
        none = np.empty((0, self._model.spec.embedding_size), np.float32)
        vectors = np.concatenate([none, *(found.vectors for *_, found in self._run(texts, 1))])
        vectors = _unit(vectors) if self._model.spec.normalize else vectors
        return vectors[0] if isinstance(texts, str) else vectors

    def similarity(self, a: str | Iterable[str], b: str | Iterable[str]) -> Any:
        """The cosine of two texts' embeddings, as a float.

        Two lists are compared item by item, and a string with each item of a list; the result is
        then an array.
        """
        u, v = _unit(self.encode(a)), _unit(self.encode(b))
        if u.ndim == v.ndim == 2 and len(u) != len(v):
            raise SpebertError(f"Cannot compare {len(u)} texts item by item with {len(v)}.")
        cosines = np.sum(u * v, axis=-1)
        return cosines if cosines.ndim else float(cosines)

    def close(self) -> None:
        """Ends the parser's worker processes."""
        if self._labeller:
            self._labeller.parser.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(
        self, texts: Iterable[Any], arity: int
    ) -> Iterator[tuple[list[tuple[str, ...]], list[Encoded], Embeddings]]:
        refuse_table("texts", texts)
        items = enumerate([texts] if isinstance(texts, str) else texts, 1)
        checked = (as_texts(item, arity, number) for number, item in items)
        for examples in chunks(checked, EXAMPLES_AT_ONCE, lambda example: example):
            encoded = self._featurizer.encode(examples)
            yield examples, encoded, self._embedder([s for e in encoded for s in e.sequences])


def as_texts(item: Any, arity: int, number: int) -> tuple[str, ...]:
    """Checks an example that a program gave. None and NaN count as empty texts."""
    texts = tuple(item) if isinstance(item, tuple | list | np.ndarray) else (item,)
    if len(texts) != arity or any(cell_text(t) and not isinstance(t, str) for t in texts):
        wanted = "a pair of strings" if arity == 2 else "a string"
        raise SpebertError(f"Item {number} must be {wanted} for this model, not {item!r:.60}.")
    if any(len(cell_text(text)) > limits.MAX_TEXT_CHARACTERS for text in texts):
        raise limits.too_long(f"Item {number}")
    return tuple(clean_text(cell_text(text)).strip() for text in texts)


def _unit(vectors: np.ndarray) -> np.ndarray:
    unit: np.ndarray = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return unit


def _pooled_words(
    texts: tuple[str, ...], encoded: Encoded, masks: list[np.ndarray]
) -> tuple[str, ...]:
    weights = iter(np.concatenate([mask[1:] for mask in masks]))  # Without each [CLS].
    words: list[str] = []
    for text, pieces in zip(texts, encoded.texts, strict=True):
        spans: list[tuple[int, int]] = []
        for start, end in dict.fromkeys(span for span in pieces.words if next(weights) > 0):
            touches = spans and spans[-1][1] == start  # The tokenizer cuts "didn't" in three.
            spans.append((spans.pop()[0] if touches else start, end))
        words += [text[start:end] for start, end in spans]
        next(weights)  # [SEP]
    return tuple(words)
