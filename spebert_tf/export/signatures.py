"""A model's signatures: raw strings to answers inside one graph, with no parser."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from spebert_tf.export.featurizer import GraphFeaturizer
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.text.batches import Batch

_Outputs = dict[str, tf.Tensor]
TEXT_INPUTS = ("text", "text_pair")


class Serving:
    def __init__(self, model: SentenceModel) -> None:
        self._model = model
        self._spec = model.spec
        self._featurize = GraphFeaturizer(
            model.vocabulary, model.spec.max_seq_length, model.spec.pair_encoding
        )

    def signatures(self, default: HeadSpec) -> dict[str, Any]:
        """Concrete functions by name. `default` is the head of `serving_default` and `from_ids`."""

        def for_texts(function: Callable[..., _Outputs], count: int) -> Any:
            return _traced(function, {name: ([None], tf.string) for name in TEXT_INPUTS[:count]})

        def for_head(head: HeadSpec) -> Any:
            return for_texts(lambda *texts: self._predict(head, texts), 1 + head.is_pair)

        found = {head.name: for_head(head) for head in self._spec.heads}
        default_function = found[default.name] if len(found) > 1 else found.pop(default.name)
        parts = "part_ids" if self._spec.parts == "learned" else "part_mask"
        ids = ("input_ids", "input_mask", "segment_ids", *[parts] * self._spec.needs_parts)
        found |= {
            "serving_default": default_function,
            "from_ids": _traced(
                lambda *matrices: self._from_ids(default, *matrices),
                dict.fromkeys(ids, ([None, None], tf.int32)),
            ),
        }
        if self._spec.pair_encoding == "separate":
            found["embedding"] = for_texts(self._embedding, 1)
        if self._spec.needs_parts:
            joint_pair = default.is_pair and self._spec.pair_encoding == "joint"
            found["parts"] = for_texts(self._parts, 1 + joint_pair)
        return found

    def _batch(self, texts: Sequence[tf.Tensor]) -> Batch:
        """The in-graph twin of `Featurizer.encode`."""
        # The encoder needs a sequence, so an empty batch gets one; callers cut its result off.
        filler = tf.fill([1 - tf.minimum(tf.size(texts[0]), 1)], "")
        ids, segments, lengths = self._featurize([tf.concat([t, filler], 0) for t in texts])
        return _unpacked(ids, segments, segments * 0, lengths)

    def _answers(self, head: HeadSpec, vectors: tf.Tensor) -> _Outputs:
        layer = self._model.heads[head.name]
        outputs = layer.predictions(layer.logits(vectors, Dropout()))
        if not head.labels:
            return {"score": outputs}
        return {
            "label": tf.gather(tf.constant(head.labels), tf.argmax(outputs, -1)),
            "probabilities": outputs,
        }

    def _vectors(self, texts: Sequence[tf.Tensor], sequences_each: int) -> tf.Tensor:
        vectors = self._model.embed(self._batch(texts), Dropout(), tag=True).vectors
        return vectors[: tf.size(texts[0]) * sequences_each]

    def _predict(self, head: HeadSpec, texts: Sequence[tf.Tensor]) -> _Outputs:
        return self._answers(head, self._vectors(texts, self._spec.sequences_of(head)))

    def _embedding(self, text: tf.Tensor) -> _Outputs:
        vectors = self._vectors([text], 1)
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

    def _from_ids(self, head: HeadSpec, *matrices: tf.Tensor) -> _Outputs:
        """Takes padded rows. The two sentences of a separately encoded pair are adjacent rows."""
        rows = tf.shape(matrices[0])[0]
        filler = [[0, 1 - tf.minimum(rows, 1)], [0, 1]]
        ids, mask, segments, *parts = (tf.pad(matrix, filler) for matrix in matrices)
        present = (mask > 0) | tf.equal(tf.range(tf.shape(mask)[1]), 0)
        part_ids = parts[0] if parts else segments * 0
        if parts and self._spec.parts != "learned":
            pooled = self._spec.part_ids
            unpooled = next(part for part in range(len(pooled) + 1) if part not in pooled)
            part_ids = tf.where(part_ids > 0, pooled[0], unpooled)
        flat = (tf.boolean_mask(matrix, present) for matrix in (ids, segments, part_ids))
        batch = _unpacked(*flat, tf.reduce_sum(tf.cast(present, tf.int32), 1))
        return self._answers(head, self._model.embed(batch, Dropout()).vectors[:rows])


def _unpacked(*fields: tf.Tensor) -> Batch:
    """A batch that gives each sequence its own row of attention's grid."""
    ids, segments, parts, lengths = fields
    return Batch(ids, segments, parts, lengths, tf.range(tf.size(lengths)) * tf.reduce_max(lengths))


def _traced(function: Callable[..., _Outputs], inputs: dict[str, Any]) -> Any:
    specs = {name: tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in inputs.items()}
    traced = tf.function(
        lambda **given: function(*(given[name] for name in inputs)), autograph=False
    )
    return traced.get_concrete_function(**specs)
