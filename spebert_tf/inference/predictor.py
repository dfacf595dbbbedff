"""A trained model that takes text."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final, Protocol, Self

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.arrays import logit, unit
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.cleaning import cleaned
from spebert_tf.data.frames import is_frame
from spebert_tf.data.lists import example_chunks, is_lone
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.inference import evaluating
from spebert_tf.inference.answers import Answers, Policy, Prediction
from spebert_tf.inference.aspects import Aspect, aspects_of
from spebert_tf.inference.explaining.evidence import Inquiry, Model, Phrase, Texts, find_evidence
from spebert_tf.inference.explaining.neighbours import TrainingRows
from spebert_tf.inference.explaining.pooling import pooling_fields
from spebert_tf.models.outputs import LOGIT_KINDS, Outputs
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.text.batches import Embeddings
from spebert_tf.text.clauses import with_stops
from spebert_tf.text.features import Encoded, Featurizer, Tokens
from spebert_tf.text.vocabulary import Vocabulary
from spebert_tf.trust import acceptance, drift, familiarity, recalibration

_JUDGED_ALONE = 100  # Distinct texts. A smaller call is also judged with the small ones before it.


class Backend(Protocol):
    """Several threads may call one at once."""

    dtype: str  # Of the encoder's matrix multiplications.

    @property
    def fingerprint(self) -> str:
        """A checksum of the weights."""

    def embed(self, sequences: Sequence[Tokens]) -> Embeddings:
        """Each sequence's vector, in order."""

    def outputs(self, head: str, embeddings: Embeddings) -> np.ndarray:
        """A head's probabilities or scores. A separately encoded pair takes two vectors."""

    def logits(self, head: str, embeddings: Embeddings) -> np.ndarray | None:
        """What a head of one of `LOGIT_KINDS` activates. An export does not give them."""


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
        *,
        seen: Seen | None = None,
        training_rows: TrainingRows | None = None,
        reads_any_text: bool = True,
        raw_text: bool = True,
        reload: Callable[[str], "Predictor"] | None = None,
    ) -> None:
        """Internal. Where a file holds the texts' trees, it cannot read any other text.

        Without `raw_text` it cleans its texts, unless the model was trained on raw ones.
        """
        self.spec: Final = spec
        self.vocabulary: Final = vocabulary
        self.backend: Final = backend
        self.seen: Final = seen or Seen()
        self.training_rows: Final = training_rows
        self.raw_text: Final = raw_text or any(head.reads_raw_text for head in spec.heads)
        self._featurizer = featurizer
        self._references = references
        self._reads_any_text = reads_any_text
        self._reload = reload  # It takes the fingerprint.
        self._watches: dict[str, drift.Watch] = {}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Internal: a checksum of the description, the tokenizer and the weights."""
        description = self.spec.identity(), self.vocabulary.full_checksum
        return files.fingerprint([description, self.backend.fingerprint])

    @property
    def heads(self) -> tuple[str, ...]:
        """The names of the model's tasks."""
        return tuple(head.name for head in self.spec.heads)

    def labels(self, head: str | None = None) -> tuple[str, ...]:
        """A task's labels in the model's order; none for scores."""
        return self.spec.head(head).labels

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
        text_column: str | None = None,
        text_pair_column: str | None = None,
    ) -> list[Prediction] | Any:
        """Predicts each text, or each pair of texts, in order. A lone string counts as one text.

        A model of several questions gives each text a dict of them, unless `head` names one.
        A data frame gives a frame of the same library, with the columns of `spebert predict`.

        If the texts are clearly unlike the held-out ones, none is accepted and all are flagged.
        Calls of few texts are judged together with the recent ones.

        Args:
            texts: strings, or pairs of strings for a model that was trained on pairs.
            head: the task or question, if the model has several.
            explain: also give `evidence`, `nearest`, `pooled_words`, `gate_weight` and
                `empty_mask`. It takes about 20 times as long.
            min_precision: also give `confidence` and `accepted`, or for a number `interval`.
            none_label: the label for a text that fits none of the model's. Also give `familiarity`.
            min_recall: also give `flagged`, which catches this share of `positive_label`.
            positive_label: by default the one that training named.
            text_column: of a data frame. By default it is found as in a file.
            text_pair_column: likewise.
        """
        policy = Policy(min_precision, none_label, min_recall, positive_label)
        if is_frame(texts):
            from spebert_tf.inference.tables import predict_frame

            settings = TableSettings(
                text_column=text_column, text_pair_column=text_pair_column, raw_text=self.raw_text
            )
            return predict_frame(self, texts, settings, head=head, explain=explain, policy=policy)
        heads = self.spec.asked(head)
        asked = list(zip(heads, policy.for_each(heads), strict=True))
        chunks = [
            [own.without_vectors() for own in chunk]
            for chunk in self.answers_to(texts, asked, explain=explain)
        ]
        each: dict[str, list[Prediction]] = {}
        for index, (spec, own) in enumerate(asked):
            answers = [chunk[index] for chunk in chunks]
            if own.promises and self._has_drifted(spec, [chunk.rows for chunk in answers]):
                answers = [chunk.after_drift(own) for chunk in answers]
            each[spec.name] = [one for chunk in answers for one in chunk.predictions()]
        if len(each) == 1:
            return each[heads[0].name]
        return [dict(zip(each, row, strict=True)) for row in zip(*each.values(), strict=True)]

    def _has_drifted(self, head: HeadSpec, chunks: Sequence[Outputs]) -> bool:
        tally = drift.Census(head)
        for rows in chunks:
            tally.add(rows)
        has_drifted = tally.has_drifted
        if not has_drifted and len(tally) < _JUDGED_ALONE:
            if head.name not in self._watches:
                self._watches[head.name] = drift.Watch(head)
            for rows in chunks:
                has_drifted = self._watches[head.name].add(rows)
        if has_drifted:
            acceptance.warn_once(
                "These texts are unlike the model's held-out ones, so none is accepted and all "
                f"are flagged. {drift.REMEDY}"
            )
        return has_drifted

    def answers(
        self,
        texts: Iterable[Any],
        policy: Policy,
        *,
        head: str | None = None,
        explain: bool = False,
    ) -> Iterator[Answers]:
        """Internal: `predict` by column, a chunk of rows at a time. The caller judges drift."""
        spec = self.spec.head(head)
        asked = [(spec, policy.checked(spec))]
        return (own for (own,) in self.answers_to(texts, asked, explain=explain))

    def answers_to(
        self,
        texts: Iterable[Any],
        asked: Sequence[tuple[HeadSpec, Policy]],
        *,
        explain: bool = False,
    ) -> Iterator[list[Answers]]:
        """Internal: `answers` to several questions with checked policies, from one encoding."""
        heads, compare = [h for h, _ in asked], any(p.needs_familiarity for _, p in asked)
        for examples in example_chunks(texts, heads[0].arities):
            encoded, embeddings = self._embedded(examples)
            inferred, each = self._inferred(heads, encoded, embeddings, compare=compare), []
            for rows, (head, policy) in zip(inferred, asked, strict=True):
                answers = Answers.of(rows, policy)
                if embeddings.aspects:
                    found = self._aspects(answers, examples, encoded, embeddings)
                    answers = answers.adding(aspects=found)
                if explain:
                    inquiries = self.inquiries(head, examples, answers.predictions())
                    pooling = pooling_fields(self.spec, encoded, embeddings)
                    answers = answers.adding(evidence=self.evidence(head, inquiries), **pooling)
                if explain and self.training_rows:
                    answers = answers.adding(nearest=self.training_rows.nearest(rows))
                if policy.wants_logits:
                    answers = answers.adding(**self._logits(rows, embeddings))
                each.append(answers)
            yield each

    def _aspects(
        self,
        answers: Answers,
        examples: Sequence[Texts],
        encoded: list[Encoded],
        embeddings: Embeddings,
    ) -> list[tuple[Aspect, ...]]:
        question = self.spec.aspects
        assert question and embeddings.aspects
        clauses = embeddings.aspects["clause_tokens"]
        return [
            aspects_of(
                question, labels, own, tokens=each.texts[0], given=given[0],
                read=self.cleaned(given)[0],
            )
            for labels, own, each, given in zip(
                answers.fields["labels"], clauses, encoded, examples, strict=True
            )
        ]  # fmt: skip

    def _logits(self, rows: Outputs, embeddings: Embeddings) -> dict[str, list[Any]]:
        """As fields of `Prediction`. A number that is no probability is its own logit."""
        head, logits = rows.head, None
        if head.kind in LOGIT_KINDS and not (head.calibration and head.calibration.recalibration):
            logits = self.backend.logits(head.name, embeddings)
        if logits is None:
            inverse = logit if head.kind == "probability" else head.question.logits_of
            logits = inverse(rows.values)
        if not head.labels:
            return {"score": logits.ravel().tolist()}
        by_label = (dict(zip(head.labels, row, strict=True)) for row in logits.tolist())
        return {"probabilities": list(by_label)}

    def inquiries(
        self, head: HeadSpec, examples: Sequence[Texts], predictions: Sequence[Prediction]
    ) -> list[Inquiry]:
        """Internal: what there is to explain. A text that is blank or got no label has nothing."""
        inquiries = []
        for given, each in zip(examples, predictions, strict=True):
            read = self.cleaned(given)
            texts = self.as_read(read) if each.truncated else read
            inquiry = Inquiry.of(head, texts, each.labels or [each.label])
            inquiries.append(
                Inquiry(given, {}) if each.blank else inquiry._replace(given=(given, read))
            )
        return inquiries

    def cleaned(self, example: Texts) -> Texts:
        """Internal: without HTML's tags and quoted mail."""
        return example if self.raw_text else tuple(map(cleaned, example))

    def evidence(
        self, head: HeadSpec, inquiries: Sequence[Inquiry], model: Model | None = None
    ) -> list[tuple[Phrase, ...]]:
        """Internal. `model` stands in for `values`, where the work has to wait its turn."""
        if not self._reads_any_text:
            acceptance.warn_once(
                "--parses has no tree for a text with a phrase left out, so `evidence` is empty. "
                "For evidence, leave out --parses, or give --parser=builtin"
            )
            return [()] * len(inquiries)
        return find_evidence(model or functools.partial(self.values, head=head.name), inquiries)

    def values(self, examples: Sequence[Texts], head: str) -> np.ndarray:
        """Internal: the probabilities or scores."""
        return np.concatenate([chunk.values for chunk in self.infer(examples, head=head)])

    def as_read(self, example: tuple[str, ...]) -> tuple[str, ...]:
        """Internal: the example as it was given, without the ends that the model does not read."""
        (encoded,) = self._featurizer.encode([_stripped(example)])
        return tuple(
            text[: len(text) - len(text.lstrip()) + tokens.words[-1][1]]
            if tokens.truncated and tokens.ids
            else text
            for text, tokens in zip(example, encoded.texts, strict=True)
        )

    def infer(self, texts: Iterable[Any], *, head: str | None = None) -> Iterator[Outputs]:
        """Internal: what `predict` says, as arrays, a chunk of rows at a time."""
        return (own for (own,) in self.infer_each(texts, [self.spec.head(head)]))

    def infer_each(
        self, texts: Iterable[Any], heads: Sequence[HeadSpec]
    ) -> Iterator[list[Outputs]]:
        """Internal: `infer` for several questions, from one encoding."""
        for encoded, embeddings in self._run(texts, heads[0].arities):
            yield self._inferred(heads, encoded, embeddings, compare=True)

    def encode(self, texts: str | Iterable[str], *, prompt_name: str | None = None) -> np.ndarray:
        """The float32 embedding of each text, [texts, size], or of a lone string, [size].

        `prompt_name` picks one of a sentence encoder's prompts. As in sentence-transformers,
        "query" and "document" are always allowed, and add nothing where the encoder has none.
        """
        parts = [vectors for _, vectors in self.raw_embeddings(texts, prompt_name)]
        parts = parts or [np.empty((0, self.spec.embedding_size), np.float32)]
        vectors = parts[0] if len(parts) == 1 else np.concatenate(parts)
        vectors = unit(vectors) if self.spec.normalize else vectors
        return vectors[0] if is_lone(texts) else vectors

    def raw_embeddings(
        self, texts: Iterable[Any], prompt_name: str | None
    ) -> Iterator[tuple[list[Encoded], np.ndarray]]:
        """Internal: the texts' tokens, and their vectors before any normalising, in chunks."""
        for encoded, embeddings in self._run(texts, (1,), self.spec.prompt(prompt_name)):
            yield encoded, embeddings.vectors

    def vectors(self, examples: Sequence[Texts]) -> np.ndarray:
        """Internal: what a head reads, [examples, sequences, size]."""
        vectors = self._embedded(examples)[1].vectors
        return vectors.reshape(len(examples), -1, vectors.shape[-1])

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
        text_column: str | None = None,
        text_pair_column: str | None = None,
        label_column: str | None = None,
    ) -> dict[str, Any]:
        """Scores the model on labelled texts, with the keys of a split in `metrics.json`.

        A row that has the `none_label` is right when it is rejected. `min_precision` and
        `min_recall` also score those promises. `texts` may be a data frame that holds the labels
        too. The last three arguments name its columns, which are else found as in a file.

        For several questions, `labels` and the scores are dicts by their names.
        """
        heads = self.spec.asked(head)
        rows = evaluating.given_for_each(
            heads,
            texts,
            labels,
            raw_text=self.raw_text,
            label_column=label_column,
            text_column=text_column,
            text_pair_column=text_pair_column,
        )
        policy = Policy(min_precision, none_label, min_recall, positive_label)
        each = evaluating.assess_each(self, rows, "the rows", policy)
        scores = {name: assessed.scores for name, assessed in each.items()}
        return scores if heads[1:] else scores[heads[0].name]

    def close(self) -> None:
        """Ends the parser's worker processes."""
        self._featurizer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reload is None:
            raise SpebertError("Only a Predictor that `load` returned can be pickled.")
        return self._reload, (self.fingerprint,)

    def _inferred(
        self,
        heads: Sequence[HeadSpec],
        encoded: list[Encoded],
        embeddings: Embeddings,
        *,
        compare: bool,
    ) -> list[Outputs]:
        """Without `compare`, the rows' familiarity is left unknown."""
        blank = np.array([is_blank(text.text) for each in encoded for text in each.texts])
        blank = np.asarray(blank.reshape(len(encoded), -1).any(axis=1))
        vectors, cosines = embeddings.vectors.reshape(len(encoded), -1), None
        if compare and self._references is not None:
            cosines = familiarity.nearest_cosines(vectors, self._references)
        unreadable = blank | [example.unreadable for example in encoded]
        texts = Outputs.of(heads[0], blank, vectors=vectors, unreadable=unreadable, blank=blank)
        texts = texts.read_as(encoded)

        def outputs(head: HeadSpec) -> Outputs:
            raw = self.backend.outputs(head.name, embeddings)
            values, familiar = recalibration.applied(head, raw), familiarity.of(head, raw, cosines)
            own = texts.replace(head=head, values=values, raw=raw, familiarity=familiar)
            if not (head.parent and compare):
                return own
            above = outputs(self.spec.head(head.parent))
            return own.replace(orphaned=above.fits_none | above.orphaned)

        return list(map(outputs, heads))

    def _run(
        self, texts: Iterable[Any], arities: tuple[int, ...], prompt: str | None = None
    ) -> Iterator[tuple[list[Encoded], Embeddings]]:
        return (self._embedded(examples, prompt) for examples in example_chunks(texts, arities))

    def _embedded(
        self, examples: Sequence[tuple[str, ...]], prompt: str | None = None
    ) -> tuple[list[Encoded], Embeddings]:
        examples = [_stripped(self.cleaned(example)) for example in examples]
        if self.spec.aspects:
            examples = [(with_stops(text),) for (text,) in examples]
        encoded = self._featurizer.encode(examples, prompt)
        return encoded, self.backend.embed([s for e in encoded for s in e.sequences])


def _stripped(example: tuple[str, ...]) -> tuple[str, ...]:
    return tuple([clean_text(text).strip() for text in example])
