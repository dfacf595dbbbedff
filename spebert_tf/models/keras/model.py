"""The model of both papers: an encoder, a pooling, and named heads."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras

from spebert_tf.core.errors import SpebertError
from spebert_tf.models.keras import weights as stored
from spebert_tf.models.keras.bert import Bert
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.fusion import LAYERS, Fusion
from spebert_tf.models.keras.heads import HEAD_KINDS, new_dense
from spebert_tf.models.keras.layout import BATCH_SPEC, Layout
from spebert_tf.models.keras.masks import PartMask
from spebert_tf.models.keras.own_fusion import OwnFusion
from spebert_tf.models.keras.pooling import AttentionPooling, PartPooling
from spebert_tf.models.keras.tagger import PartTagger
from spebert_tf.models.keras.transformer import Transformer
from spebert_tf.models.stored.spec import NESTING_MARGIN, QUERIES, ModelSpec
from spebert_tf.text.batches import Batch, Embeddings, by_length, make_batch
from spebert_tf.text.features import Tokens
from spebert_tf.text.vocabulary import Vocabulary


class Embedded(NamedTuple):
    vectors: tf.Tensor  # [sequences, size] The C of Equation 4.
    gate: tf.Tensor  # [sequences] Equation 9's weight of [CLS]; NaN for the other fusions.
    mask: tf.Tensor  # [tokens] The weights of part pooling; zeros if there is none.
    empty: tf.Tensor  # [sequences] The mask was empty, so all the tokens were pooled.
    unfused: dict[str, tf.Tensor]  # Cle and Spe, as "cls" and "parts", where they are fused.


class SentenceModel(tf_keras.Model):
    """Embeds flat batches; `heads[name]` turns the embeddings into predictions.

    Args:
        spec: the architecture.
        vocabulary: the encoder's.
        seed: for the weights that no pretrained encoder has.
        padded: run Model Garden's padded reference in place of the flat path.
        matmul_dtype: the type of the flat path's matrix multiplications. Weights stay float32.
    """

    def __init__(
        self,
        spec: ModelSpec,
        vocabulary: Vocabulary,
        seed: int = 0,
        *,
        padded: bool = False,
        matmul_dtype: str = "float32",
    ) -> None:
        super().__init__(name="sentence_model")
        size = spec.pooled_size
        self.fusion: Fusion | None = None
        if spec.own_layer:
            self.fusion = OwnFusion(spec.fusion, spec.own_layer, size)
            spec = dataclasses.replace(spec, own_layer=self.fusion.described)
        self.spec = spec
        self.vocabulary = vocabulary
        self.padded = padded
        seeds = iter(range(seed % 2**24 * 64, 2**31))
        is_bert = spec.encoder.model_type == "bert"
        if padded and not is_bert:
            raise SpebertError(
                f"--padding=max_length is for BERT alone, not {spec.encoder.model_type}. Leave it "
                "out: the answers are the same."
            )
        self.encoder = (Bert if is_bert else Transformer)(spec.encoder, matmul_dtype)
        sizes = [spec.encoder.hidden_size, *(layer.units for layer in spec.dense)]
        self.dense_modules = [
            new_dense(inputs, layer.units, 0, layer.activation)
            for inputs, layer in zip(sizes, spec.dense, strict=False)
        ]
        self.heads = {
            head.name: HEAD_KINDS[head.kind](
                head, spec.sequences_of(head), spec.size_for(head), next(seeds)
            )
            for head in spec.heads
        }
        self.pooling = PartPooling()
        self.attention = AttentionPooling(spec.queries, size) if spec.queries else None
        self.part_mask = PartMask(spec, vocabulary) if spec.fusion != "none" else None
        self.part_projection = None
        if self.part_mask and spec.part_projection:
            self.part_projection = new_dense(size, size, next(seeds), "tanh")
        if spec.fusion in LAYERS:
            self.fusion = LAYERS[spec.fusion](next(seeds))
            self.fusion.build([tf.TensorShape([None, size])] * 2)
        self.tagger = PartTagger(spec, spec.tagger_units, seed) if spec.tagger_units else None

    def attach(self, tagger: PartTagger) -> None:
        self.tagger = tagger
        self.spec = dataclasses.replace(self.spec, tagger_units=tagger.hidden.units)

    def call(self, batch: Batch) -> dict[str, tf.Tensor]:
        """The predictions of a model with one head, by the head's name."""
        head = self.heads[self.spec.head(None).name]
        return {
            head.name: head.predictions(
                head.logits(self.embed(batch, Dropout()).vectors, Dropout())
            )
        }

    def logits(self, name: str, vectors: tf.Tensor) -> tf.Tensor:
        """A head's, to predict by. Under another head, it is the twin of `hierarchy.nested`."""
        head, logits = self.spec.head(name), self.heads[name].logits(vectors, Dropout())
        if head.parent is None:
            return logits
        above = tf.argmax(self.logits(head.parent, vectors), axis=1)
        allowed = tf.gather(self.spec.allowed(head), above)
        best = tf.reduce_max(tf.where(allowed, logits, -1e30), axis=1, keepdims=True)
        return tf.where(allowed, logits, tf.minimum(logits, best - NESTING_MARGIN))

    def embed(self, batch: Batch, dropout: Dropout, *, tag: bool = False) -> Embedded:
        """Equations 1, 2 and 4. With `tag`, the tagger's parts replace the batch's."""
        layout = Layout.of(batch)
        tag = tag and self.spec.needs_parts
        if self.padded or tag or self.spec.pooling in ("mean", "max"):
            states = self.states(batch, layout, dropout)
            if tag:
                assert self.tagger is not None and self.part_mask is not None
                levels = [self.encoder.embedded(batch, layout), *states]
                words = self.part_mask.text_tokens(batch)
                batch = batch._replace(part_ids=self.tagger.part_ids(levels, layout, words))
            mask, empty = self._mask(batch, layout)
            vectors, gate, unfused = self._pool(states[-1], mask, layout, dropout)
            return Embedded(vectors, gate, mask, empty, unfused)
        # Only [CLS] and the masked tokens are read, so the last block computes no others.
        mask, empty = self._mask(batch, layout)
        is_first = tf.equal(layout.positions, 0)
        wanted = tf.where(is_first | (mask > 0))[:, 0]
        last = self.encoder.flat(batch, layout, dropout, wanted)[-1]
        positions = tf.gather(layout.positions, wanted)
        kept = Layout(
            tf.where(tf.equal(positions, 0))[:, 0],
            tf.gather(layout.sequence_ids, wanted),
            positions,
        )
        vectors, gate, unfused = self._pool(last, tf.gather(mask, wanted), kept, dropout)
        return Embedded(vectors, gate, mask, empty, unfused)

    def penalty(self) -> tf.Tensor | float:
        """What the last `embed` adds to each example's loss: a user's layer's regularisers."""
        return self.fusion.penalty() if self.fusion else 0.0

    def states(self, batch: Batch, layout: Layout, dropout: Dropout) -> list[tf.Tensor]:
        """Equation 1: each block's states, [tokens, hidden]."""
        if self.padded and isinstance(self.encoder, Bert):
            return self.encoder.padded(batch, layout, dropout, self.spec.max_seq_length)
        return self.encoder.flat(batch, layout, dropout)

    def _mask(self, batch: Batch, layout: Layout) -> tuple[tf.Tensor, tf.Tensor]:
        if self.part_mask is None:
            return tf.zeros_like(batch.input_ids, tf.float32), tf.zeros_like(batch.lengths, tf.bool)
        return self.part_mask.of(batch, layout)

    def _pool(
        self, states: tf.Tensor, mask: tf.Tensor, layout: Layout, dropout: Dropout
    ) -> tuple[tf.Tensor, tf.Tensor, dict[str, tf.Tensor]]:
        """The `vectors`, `gate` and `unfused` of `Embedded`."""
        whole = self._through_dense(self._whole(states, layout))
        if self.fusion is None:
            return whole, tf.fill(tf.shape(layout.starts), float("nan")), {}
        part = self._through_dense(self.pooling([states, mask, layout.sequence_ids]))
        if self.part_projection:
            part = self.part_projection(part)
        gate = self.fusion.gate([whole, part])[:, 0]
        return self.fusion.fuse([whole, part], dropout), gate, {"cls": whole, "parts": part}

    def _whole(self, states: tf.Tensor, layout: Layout) -> tf.Tensor:
        """One vector for each sequence: the Cle of Equation 2."""
        if self.attention:
            return self.attention([states, layout.sequence_ids])
        if self.spec.pooling == "mean":
            return self.pooling([states, tf.ones_like(layout.positions), layout.sequence_ids])
        if self.spec.pooling == "max":
            return tf.math.unsorted_segment_max(states, layout.sequence_ids, tf.size(layout.starts))
        first = tf.gather(states, layout.starts)
        return self.encoder.pooler(first) if self.spec.pooling == "cls" else first

    def _through_dense(self, vectors: tf.Tensor) -> tf.Tensor:
        for layer in self.dense_modules:
            vectors = layer(vectors)
        return vectors

    @property
    def pretrained_names(self) -> list[str]:
        """The weights that an encoder's folder supplies."""
        dense = [name for name in self.named_weights() if name.startswith("dense.")]
        return [*self.spec.encoder.weight_shapes(), *dense]

    @property
    def embedding_table_names(self) -> list[str]:
        return [name for name in self.pretrained_names if name.endswith("_embeddings.weight")]

    def named_weights(self, *, tagger: bool = False) -> dict[str, stored.Weight]:
        """The weights by their stored names. The tagger is no part of the papers' models."""
        layers = {f"heads.{name}": head.dense for name, head in self.heads.items()}
        layers |= {f"dense.{index}": layer for index, layer in enumerate(self.dense_modules)}
        layers["part_projection"] = self.part_projection
        named = self.encoder.named_weights()
        for name, layer in layers.items():
            named |= stored.layer_weights(name, layer) if layer else {}
        named |= self.fusion.named_weights() if self.fusion else {}
        if self.attention:
            named[QUERIES] = stored.Weight.as_is(self.attention.queries)
        if tagger and self.tagger:
            named |= stored.layer_weights("tagger.hidden", self.tagger.hidden)
            named |= stored.layer_weights("tagger.output", self.tagger.classifier)
        if self.part_mask and self.part_mask.logits is not None:
            named["part_logits"] = stored.Weight.as_is(self.part_mask.logits)
        return named

    def parameter_count(self) -> int:
        return sum(weight.variable.shape.num_elements() for weight in self.named_weights().values())


def tokens_in_a_batch(model: SentenceModel) -> int:
    """A GPU wants large batches; a CPU is fastest when the activations fit in its cache."""
    values = 2**25 if tf.config.list_logical_devices("GPU") else 2**21
    return max(values // model.spec.encoder.intermediate_size, 1024)


class BatchEmbedder:
    """Batches sequences by length under a token budget, and encodes each distinct one once.

    Args:
        model: the model, whose current weights are used.
        most_rows: a limit on the sequences in a batch, beside the token budget.
        tag: take the parts from the model's tagger.
    """

    def __init__(
        self, model: SentenceModel, most_rows: int | None = None, *, tag: bool = False
    ) -> None:
        self.model = model
        self._most_rows = most_rows or (32 if model.padded else None)
        # As a partial: TensorFlow takes one lambda's traces, for several models, for retracing.
        self._embed = tf.function(
            functools.partial(model.embed, dropout=Dropout(), tag=tag),
            input_signature=[BATCH_SPEC],
            autograph=False,
        )

    def __call__(self, sequences: Sequence[Tokens]) -> Embeddings:
        index: dict[Tokens, int] = {}
        order = [index.setdefault(Tokens(*map(tuple, tokens)), len(index)) for tokens in sequences]
        distinct = list(index)
        vectors = np.empty((len(distinct), self.model.spec.embedding_size), np.float32)
        gates = np.empty(len(distinct), np.float32)
        empty = np.empty(len(distinct), bool)
        masks: dict[int, np.ndarray] = {}
        for group, batch, own in self._batches(distinct):
            vectors[group], gates[group], mask, empty[group] = (x.numpy() for x in own[:4])
            masks.update(zip(group, np.split(mask, np.cumsum(batch.lengths)[:-1]), strict=True))
        in_order = [masks[i] for i in order]
        return Embeddings(vectors[order], gates[order], in_order, empty_masks=empty[order])

    def before_and_after_fusion(self, sequences: Sequence[Tokens]) -> dict[str, np.ndarray]:
        """The embeddings "cls", "parts" and "fused", or "cls" alone if there is no fusion."""
        order, found = [], []
        for group, _, own in self._batches(sequences):
            order += group
            found.append({**own.unfused, "fused" if own.unfused else "cls": own.vectors})
        return {key: np.concatenate([f[key] for f in found])[np.argsort(order)] for key in found[0]}

    def _batches(self, sequences: Sequence[Tokens]) -> Iterator[tuple[list[int], Batch, Embedded]]:
        lengths = [len(tokens.input_ids) for tokens in sequences]
        for group in by_length(lengths, tokens_in_a_batch(self.model), self._most_rows):
            batch = make_batch([sequences[i] for i in group])
            yield group, batch, self._embed(batch)
