"""A model's signatures: raw strings to answers inside one graph, with no parser."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from spebert_tf.data.columns.names import of_question
from spebert_tf.inference.export.graph_tokenizer import SPACES, GraphTokenizer, UnmatchedTokenizer
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import unpacked
from spebert_tf.models.keras.long_texts import LongTextReader
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.text.batches import Batch
from spebert_tf.text.features import kept_lengths
from spebert_tf.text.vocabulary import Vocabulary

# What `str.strip` removes, as it does from every text that Python is given. BPE would see it.
_MARGINS = rf"^[{SPACES}\x1c-\x1f]+|[{SPACES}\x1c-\x1f]+$"
_log = logging.getLogger(__name__)
_Outputs = dict[str, tf.Tensor]
TEXT_INPUTS = ("text", "text_pair")


class GraphFeaturizer:
    def __init__(self, vocabulary: Vocabulary, max_seq_length: int, pair_encoding: str) -> None:
        self._vocabulary = vocabulary
        self._room = max_seq_length - 2
        self._joint = pair_encoding == "joint"
        self._tokenize = GraphTokenizer(vocabulary)

    def __call__(self, texts: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One or two vectors of strings -> a batch's input ids, segment ids and lengths."""
        texts = [tf.strings.unicode_transcode(text, "UTF-8", "UTF-8") for text in texts]
        texts = [tf.strings.regex_replace(text, _MARGINS, "") for text in texts]
        if not self._joint and len(texts) == 2:
            texts = [tf.reshape(tf.stack(texts, axis=1), [-1])]
        texts[0] = self._vocabulary.prompt + texts[0]
        tokens = [self._tokenize(text) for text in texts]
        cls_id, sep_id, separators, second_segment = self._vocabulary.template
        lengths = [ids.row_lengths() for ids in tokens]
        kept: Sequence[tf.Tensor] = [tf.minimum(lengths[0], self._room)]
        if len(tokens) == 2:
            room = self._room - separators
            kept = kept_lengths(lengths[0], lengths[1], room, tf.minimum, tf.maximum)
        tokens = [
            tf.gather(ids.flat_values, tf.ragged.range(ids.row_starts(), ids.row_starts() + count))
            for ids, count in zip(tokens, kept, strict=True)
        ]
        cls, sep = (tf.fill([tokens[0].nrows(), 1], index) for index in (cls_id, sep_id))
        if len(tokens) == 1:
            ids = tf.concat([cls, tokens[0], sep], 1)
            segments = ids * 0
        else:
            first = tf.concat([cls, tokens[0], *[sep] * separators], 1)
            second = tf.concat([tokens[1], sep], 1)
            ids = tf.concat([first, second], 1)
            segments = tf.concat([first * 0, second * 0 + second_segment], 1)
        return ids.flat_values, segments.flat_values, tf.cast(ids.row_lengths(), tf.int32)


def part_input(spec: ModelSpec) -> str:
    return "part_ids" if spec.parts == "learned" else "part_mask"


class Serving:
    def __init__(self, model: SentenceModel, long_texts: LongTextReader | None = None) -> None:
        self._model = model
        self._long_texts = long_texts
        self._spec = model.spec

    def signatures(self, *default: HeadSpec) -> dict[str, Any]:
        """Concrete functions by name. `serving_default` and `from_ids` answer for `default`."""
        spec = self._spec
        ids = ["input_ids", "input_mask", "segment_ids"]
        if spec.needs_parts:
            ids.append(part_input(spec))
        from_ids = _traced(
            lambda *matrices: self._from_ids(default, *matrices),
            dict.fromkeys(ids, ([None, None], tf.int32)),
        )
        try:
            self._featurize = GraphFeaturizer(
                self._model.vocabulary, spec.max_seq_length, spec.pair_encoding
            )
        except UnmatchedTokenizer as error:
            _log.warning("%s", error)
            return {"from_ids": from_ids}
        return {"from_ids": from_ids, **self._text_signatures(default)}

    def _text_signatures(self, default: Sequence[HeadSpec]) -> dict[str, Any]:
        def for_texts(function: Callable[..., _Outputs], count: int) -> Any:
            return _traced(function, {name: ([None], tf.string) for name in TEXT_INPUTS[:count]})

        def for_head(*heads: HeadSpec) -> Any:
            return for_texts(lambda *texts: self._predict(heads, texts), 1 + heads[0].is_pair)

        named = {head.name: for_head(head) for head in self._spec.heads}
        first = named[default[0].name] if len(named) > 1 else named.pop(default[0].name)
        named["serving_default"] = for_head(*default) if default[1:] else first
        if self._spec.pair_encoding == "separate":
            named["embedding"] = for_texts(self._embedding, 1)
        if self._spec.needs_parts:
            joint_pair = default[0].is_pair and self._spec.pair_encoding == "joint"
            named["parts"] = for_texts(self._parts, 1 + joint_pair)
        return named

    def _batch(self, texts: Sequence[tf.Tensor]) -> Batch:
        """The in-graph twin of `Featurizer.encode`."""
        # The encoder needs a sequence, so an empty batch gets one; callers cut its result off.
        filler = tf.fill([1 - tf.minimum(tf.size(texts[0]), 1)], "")
        ids, segments, lengths = self._featurize([tf.concat([t, filler], 0) for t in texts])
        return unpacked(ids, segments, segments * 0, lengths)

    def _read(
        self, heads: Sequence[HeadSpec], batch: Batch, count: tf.Tensor, *, tag: bool
    ) -> _Outputs:
        """The answers for the batch's first `count` sequences."""
        vectors = self._vectors(batch, tag=tag)[:count]
        added = self._long_texts.ngram_logits(batch)[:count] if self._long_texts else None
        return {
            of_question(head.name, name) if heads[1:] else name: value
            for head in heads
            for name, value in self._answers(head, vectors, added).items()
        }

    def _answers(
        self, head: HeadSpec, vectors: tf.Tensor, added: tf.Tensor | None = None
    ) -> _Outputs:
        layer = self._model.heads[head.name]
        logits = self._model.logits(head.name, vectors)
        outputs = layer.predictions(logits if added is None else logits + added)
        if not head.labels:
            return {"score": outputs}
        return {"probabilities": outputs, **_decoded(head, outputs)}

    def _vectors(self, batch: Batch, *, tag: bool) -> tf.Tensor:
        if self._long_texts:
            return self._long_texts.vectors(batch)
        return self._model.embed(batch, Dropout(), tag=tag).vectors

    def _predict(self, heads: Sequence[HeadSpec], texts: Sequence[tf.Tensor]) -> _Outputs:
        count = tf.size(texts[0]) * self._spec.sequences_of(heads[0])
        return self._read(heads, self._batch(texts), count, tag=True)

    def _embedding(self, text: tf.Tensor) -> _Outputs:
        vectors = self._vectors(self._batch([text]), tag=True)[: tf.size(text)]
        return {"embedding": tf.math.l2_normalize(vectors, -1) if self._spec.normalize else vectors}

    def _parts(self, *texts: tf.Tensor) -> _Outputs:
        batch = self._batch(texts)
        mask = self._model.embed(batch, Dropout(), tag=True).mask
        flat = {
            "input_ids": batch.input_ids,
            "input_mask": tf.ones_like(batch.input_ids),
            "segment_ids": batch.segment_ids,
            "part_mask": tf.cast(mask > 0, tf.int32),
        }
        return {
            name: tf.RaggedTensor.from_row_lengths(values, batch.lengths).to_tensor()[
                : tf.size(texts[0])
            ]
            for name, values in flat.items()
        }

    def _from_ids(self, heads: Sequence[HeadSpec], *matrices: tf.Tensor) -> _Outputs:
        """Takes padded rows. The two sentences of a separately encoded pair are adjacent rows."""
        rows = tf.shape(matrices[0])[0]
        filler = [[0, 1 - tf.minimum(rows, 1)], [0, 1]]
        ids, mask, segments, *parts = (tf.pad(matrix, filler) for matrix in matrices)
        # TensorFlow Serving pads a batch with each input's first value: [CLS], under a mask of 1.
        is_text = (mask > 0) & tf.not_equal(ids, self._model.vocabulary.cls_id)
        has_text_ahead = tf.cumsum(tf.cast(is_text, tf.int32), axis=1, reverse=True) > 0
        present = ((mask > 0) & has_text_ahead) | tf.equal(tf.range(tf.shape(mask)[1]), 0)
        part_ids = parts[0] if parts else segments * 0
        if parts and self._spec.parts != "learned":
            pooled = self._spec.part_ids
            unpooled = next(part for part in range(len(pooled) + 1) if part not in pooled)
            part_ids = tf.where(part_ids > 0, pooled[0], unpooled)
        flat = (tf.boolean_mask(matrix, present) for matrix in (ids, segments, part_ids))
        batch = unpacked(*flat, tf.reduce_sum(tf.cast(present, tf.int32), 1))
        return self._read(heads, batch, rows, tag=False)


def _decoded(head: HeadSpec, probabilities: tf.Tensor) -> _Outputs:
    """The in-graph twin of the target's `decode`."""
    reached = probabilities >= [float(head.thresholds.get(label, 0.5)) for label in head.labels]
    if head.question.several:
        return {"predicted": reached}
    has_threshold = [label in head.thresholds for label in head.labels]
    ranks = probabilities + tf.where(has_threshold, tf.where(reached, 1.0, -2.0), 0.0)
    return {"label": tf.gather(tf.constant(head.labels), tf.argmax(ranks, -1))}


def _traced(function: Callable[..., _Outputs], inputs: dict[str, Any]) -> Any:
    specs = {name: tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in inputs.items()}
    traced = tf.function(
        lambda **given: function(*(given[name] for name in inputs)), autograph=False
    )
    return traced.get_concrete_function(**specs)
