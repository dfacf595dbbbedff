"""A trained model that takes text."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.inference import evaluating
from spebert_tf.inference.answers import Answers, Prediction
from spebert_tf.inference.backends.base import Backend
from spebert_tf.inference.explaining.neighbours import TrainingRows
from spebert_tf.inference.explaining.pooling import pooling_fields
from spebert_tf.inference.explaining.predictions import evidence_for
from spebert_tf.inference.given import example_chunks, is_lone
from spebert_tf.inference.inferred import Inferred
from spebert_tf.inference.policy import Policy
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.tables.cells import clean_text
from spebert_tf.targets.cells import is_blank
from spebert_tf.text.batches import Embeddings
from spebert_tf.text.features import Encoded, Featurizer
from spebert_tf.trust import familiarity, recalibration


class Predictor:
    """What `spebert_tf.load` returns. Its parser's workers end with it, or at `close`.

    Threads can share one. It is pickled as the place that it was loaded from.
    """

    def __init__(
        self,
        spec: ModelSpec,
        vocabulary: Vocabulary,
        featurizer: Featurizer,
        backend: Backend,
        references: np.ndarray | None = None,
    ) -> None:
        self._spec = spec
        self._vocabulary = vocabulary
        self._featurizer = featurizer
        self._backend = backend
        self._references = references
        self.reload: Callable[[str], Predictor] | None = None  # Internal. Takes the fingerprint.
        self.training_rows: TrainingRows | None = None  # Internal.
        self.reads_any_text = True  # Internal. Not so where a file holds the texts' trees.

    @property
    def spec(self) -> ModelSpec:
        """Internal."""
        return self._spec

    @property
    def vocabulary(self) -> Vocabulary:
        """Internal."""
        return self._vocabulary

    @property
    def backend(self) -> Backend:
        """Internal."""
        return self._backend

    @functools.cached_property
    def fingerprint(self) -> str:
        """Internal: a checksum of the description, the tokenizer and the weights."""
        description = dataclasses.asdict(self._spec), self._vocabulary.full_checksum
        return files.fingerprint([description, self._backend.fingerprint])

    @property
    def heads(self) -> tuple[str, ...]:
        """The names of the model's tasks."""
        return tuple(head.name for head in self._spec.heads)

    def labels(self, head: str | None = None) -> tuple[str, ...]:
        """A task's labels in the model's order; none for scores."""
        return self._spec.head(head).labels

    def predict(
        self,
        texts: Iterable[str | Sequence[str]],
        *,
        head: str | None = None,
        explain: bool = False,
        min_precision: float | None = None,
        none_label: str | None = None,
        min_recall: float | None = None,
        positive_label: str | None = None,
    ) -> list[Prediction]:
        """Predicts each text, or each pair of texts, in order. A lone string counts as one text.

        Args:
            texts: strings, or pairs of strings for a model that was trained on pairs.
            head: the task, if the model has several.
            explain: also give `evidence`, `nearest`, `pooled_words` and `gate_weight`. It takes
                about 20 times as long.
            min_precision: also give `confidence` and `accepted`, or for a number `interval`.
            none_label: the label for a text that fits none of the model's. Also give `familiarity`.
            min_recall: also give `flagged`, which catches this share of `positive_label`.
            positive_label: by default the one that training named.
        """
        policy = Policy(min_precision, none_label, min_recall, positive_label)
        answers = self.answers(texts, policy, head=head, explain=explain)
        return [prediction for chunk in answers for prediction in chunk.predictions()]

    def answers(
        self,
        texts: Iterable[Any],
        policy: Policy,
        *,
        head: str | None = None,
        explain: bool = False,
    ) -> Iterator[Answers]:
        """Internal: `predict` by column, a chunk of rows at a time."""
        spec = self._spec.head(head)
        policy = policy.checked(spec)
        for examples in example_chunks(texts, spec.arities):
            encoded, embeddings = self._embedded(examples)
            inferred = self._inferred(spec, encoded, embeddings, compare=policy.needs_familiarity)
            answers = Answers.of(
                spec,
                inferred.outputs,
                blank=inferred.blank,
                truncated=inferred.truncated,
                unreadable=inferred.unreadable,
            ).under(policy, inferred.evidence(spec))
            if explain:
                evidence = evidence_for(self, spec, examples, answers.predictions())
                answers = answers.adding(evidence=evidence, **pooling_fields(encoded, embeddings))
            if explain and self.training_rows:
                answers = answers.adding(nearest=self.training_rows.nearest(inferred))
            yield answers

    def as_read(self, example: tuple[str, ...]) -> tuple[str, ...]:
        """Internal: the example as it was given, without the ends that the model does not read."""
        (encoded,) = self._featurizer.encode([_cleaned(example)])
        return tuple(
            text[: len(text) - len(text.lstrip()) + tokens.words[-1][1]]
            if tokens.truncated and tokens.ids
            else text
            for text, tokens in zip(example, encoded.texts, strict=True)
        )

    def infer(self, texts: Iterable[Any], *, head: str | None = None) -> Iterator[Inferred]:
        """Internal: what `predict` says, as arrays, a chunk of rows at a time."""
        spec = self._spec.head(head)
        for encoded, embeddings in self._run(texts, spec.arities):
            yield self._inferred(spec, encoded, embeddings, compare=True)

    def encode(self, texts: str | Iterable[str], *, prompt_name: str | None = None) -> np.ndarray:
        """The float32 embedding of each text, [texts, size], or of a lone string, [size].

        `prompt_name` picks one of a sentence encoder's prompts. As in sentence-transformers,
        "query" and "document" are always allowed, and add nothing where the encoder has none.
        """
        parts = [vectors for _, vectors in self.raw_embeddings(texts, prompt_name)]
        parts = parts or [np.empty((0, self._spec.embedding_size), np.float32)]
        vectors = parts[0] if len(parts) == 1 else np.concatenate(parts)
        vectors = unit(vectors) if self._spec.normalize else vectors
        return vectors[0] if is_lone(texts) else vectors

    def raw_embeddings(
        self, texts: Iterable[Any], prompt_name: str | None
    ) -> Iterator[tuple[list[Encoded], np.ndarray]]:
        """Internal: the texts' tokens, and their vectors before any normalising, in chunks."""
        for encoded, embeddings in self._run(texts, (1,), self._spec.prompt(prompt_name)):
            yield encoded, embeddings.vectors

    def similarity(self, a: str | Iterable[str], b: str | Iterable[str]) -> Any:
        """The cosine of two texts' embeddings, as a float.

        Two lists are compared item by item, and a string with each item of a list; the result is
        then an array.
        """
        u, v = unit(self.encode(a)), unit(self.encode(b))
        if u.ndim == v.ndim == 2 and len(u) != len(v):
            raise SpebertError(f"Cannot compare {len(u)} texts item by item with {len(v)}.")
        cosines = np.sum(u * v, axis=-1)
        return cosines if cosines.ndim else float(cosines)

    def evaluate(
        self,
        texts: Iterable[Any],
        labels: Iterable[Any] | None = None,
        *,
        head: str | None = None,
        min_precision: float | None = None,
        none_label: str | None = None,
        min_recall: float | None = None,
        positive_label: str | None = None,
    ) -> dict[str, Any]:
        """Scores the model on labelled texts, with the keys of a split in `metrics.json`.

        A row that has the `none_label` is right when it is rejected. `min_precision` and
        `min_recall` also score those promises.
        """
        spec = self._spec.head(head)
        policy = Policy(min_precision, none_label, min_recall, positive_label)
        examples = evaluating.given_examples(spec, texts, labels)
        return evaluating.assess(self, spec, examples, "the rows", policy).scores

    def close(self) -> None:
        """Ends the parser's worker processes."""
        self._featurizer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reload is None:
            raise SpebertError("Only a Predictor that `load` returned can be pickled.")
        return self.reload, (self.fingerprint,)

    def _inferred(
        self, head: HeadSpec, encoded: list[Encoded], embeddings: Embeddings, *, compare: bool
    ) -> Inferred:
        """Without `compare`, the rows' familiarity is left unknown."""
        blank = np.array([any(is_blank(text.text) for text in each.texts) for each in encoded])
        raw_outputs = self._backend.outputs(head.name, embeddings)
        vectors, cosines = embeddings.vectors.reshape(len(encoded), -1), None
        if compare and self._references is not None:
            cosines = familiarity.nearest_cosines(vectors, self._references)
        familiar = familiarity.of(head, raw_outputs, cosines)
        return Inferred(
            outputs=recalibration.applied(head, raw_outputs),
            vectors=vectors,
            unreadable=blank | [example.unreadable for example in encoded],
            blank=blank,
            truncated=np.array([example.truncated for example in encoded]),
            familiarity=familiar,
            fits_none=familiarity.fits_none(head, familiar) & ~blank,
            raw_outputs=raw_outputs,
        )

    def _run(
        self, texts: Iterable[Any], arities: tuple[int, ...], prompt: str | None = None
    ) -> Iterator[tuple[list[Encoded], Embeddings]]:
        return (self._embedded(examples, prompt) for examples in example_chunks(texts, arities))

    def _embedded(
        self, examples: Sequence[tuple[str, ...]], prompt: str | None = None
    ) -> tuple[list[Encoded], Embeddings]:
        encoded = self._featurizer.encode(list(map(_cleaned, examples)), prompt)
        return encoded, self._backend.embed([s for e in encoded for s in e.sequences])


def _cleaned(example: tuple[str, ...]) -> tuple[str, ...]:
    return tuple([clean_text(text).strip() for text in example])


def unit(vectors: np.ndarray) -> np.ndarray:
    scaled: np.ndarray = vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-24)
    return scaled
