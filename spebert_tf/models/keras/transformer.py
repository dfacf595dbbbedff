"""Every family's encoder, on batches without padding.

Shapes: T tokens in the batch, H hidden. A batch stays one [T, H] matrix through every matrix
multiplication, norm and activation, so no arithmetic is spent on padding.
"""

import functools
from collections.abc import Callable

import tensorflow as tf
import tf_keras

from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.keras.attention import AttentionGrid
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.operations import gelu, standardize
from spebert_tf.models.keras.weights import Weight
from spebert_tf.text.batches import Batch

ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": gelu,
    "gelu_new": functools.partial(tf.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
}
_RELATIVE_BIAS = "encoder.relative_attention_bias.weight"


class Transformer(tf_keras.layers.Layer):
    """An encoder with zero weights, for models/keras/storage.py to fill."""

    def __init__(self, config: EncoderConfig, matmul_dtype: str = "float32") -> None:
        super().__init__(name="encoder")
        self.config = config
        self._matmul_dtype = matmul_dtype
        self._activation = ACTIVATIONS[config.hidden_act]
        self._named = self._new_variables()

    def _new_variables(self) -> dict[str, tf.Variable]:
        return {
            name: self.add_weight(
                name, shape[::-1] if _is_kernel(name, shape) else shape, initializer="zeros"
            )
            for name, shape in self.config.weight_shapes().items()
        }

    def named_weights(self) -> dict[str, Weight]:
        return {
            name: Weight(self._named[name], shape, _is_kernel(name, shape))
            for name, shape in self.config.weight_shapes().items()
        }

    def pooler(self, first_states: tf.Tensor) -> tf.Tensor:
        """[sequences, H] -> [sequences, H]."""
        kernel, bias = (self._named[f"pooler.dense.{kind}"] for kind in ("weight", "bias"))
        return tf.tanh(tf.nn.bias_add(tf.matmul(first_states, kernel), bias))

    def embedded(self, batch: Batch, layout: Layout) -> tf.Tensor:
        """What the first block reads, [T, H]."""
        config = self.config
        segments = batch.segment_ids if config.type_vocab_size > 1 else batch.segment_ids * 0
        indexes = {
            "embeddings.word_embeddings.weight": batch.input_ids,
            "embeddings.position_embeddings.weight": layout.positions + config.position_offset,
            "embeddings.token_type_embeddings.weight": segments,
        }
        # A gather on the variable itself would make TensorFlow copy the table at each later read.
        rows = [
            tf.gather(self._named[table].read_value(), index)
            for table, index in indexes.items()
            if table in self._named
        ]
        return self._norm("embeddings.LayerNorm", tf.add_n(rows))

    def flat(
        self, batch: Batch, layout: Layout, dropout: Dropout, wanted: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Returns each block's states, [T, H].

        With `wanted`, the last block returns only those rows: no later layer reads the others, so
        three quarters of that block's arithmetic on them is saved.
        """
        config = self.config
        grid = AttentionGrid(batch, layout, config, self._named.get(_RELATIVE_BIAS))
        block = self._pre_norm_block if config.pre_norm else self._post_norm_block
        states = dropout.apply(self.embedded(batch, layout), config.hidden_dropout_prob)
        outputs = []
        for index in range(config.num_hidden_layers):
            rows = wanted if index == config.num_hidden_layers - 1 else None
            states = block(index, states, grid, dropout, rows)
            outputs.append(states)
        if config.pre_norm:
            outputs[-1] = self._norm("encoder.LayerNorm", states)
        return outputs

    def _post_norm_block(
        self,
        index: int,
        states: tf.Tensor,
        grid: AttentionGrid,
        dropout: Dropout,
        rows: tf.Tensor | None,
    ) -> tf.Tensor:
        """BERT's block: x = norm(x + attention(x)), then norm(x + W2 act(W1 x))."""
        at = f"encoder.layer.{index}."
        update = self._attention(index, states, grid, dropout, rows)
        states = states if rows is None else tf.gather(states, rows)
        states = self._norm(at + "attention.output.LayerNorm", self._add(states, update, dropout))
        inner = self._activation(self._dense(at + "intermediate.dense", states))
        update = self._dense(at + "output.dense", inner)
        return self._norm(at + "output.LayerNorm", self._add(states, update, dropout))

    def _pre_norm_block(
        self,
        index: int,
        states: tf.Tensor,
        grid: AttentionGrid,
        dropout: Dropout,
        rows: tf.Tensor | None,
    ) -> tf.Tensor:
        """ModernBERT's: x += attention(norm(x)), then x += W2 (act(W1 h) * Wg h), h = norm(x)."""
        at = f"encoder.layer.{index}."
        normed = self._norm(at + "attention.LayerNorm", states) if index else states
        update = self._attention(index, normed, grid, dropout, rows)
        states = self._add(states if rows is None else tf.gather(states, rows), update, dropout)
        normed = self._norm(at + "intermediate.LayerNorm", states)
        inner = self._activation(self._dense(at + "intermediate.dense", normed))
        inner *= self._dense(at + "intermediate.gate", normed)
        return self._add(states, self._dense(at + "output.dense", inner), dropout)

    def _attention(
        self,
        index: int,
        states: tf.Tensor,
        grid: AttentionGrid,
        dropout: Dropout,
        rows: tf.Tensor | None,
    ) -> tf.Tensor:
        at = f"encoder.layer.{index}.attention."
        inputs = [self._dense(f"{at}self.{name}", states) for name in ("query", "key", "value")]
        inputs = [tf.cast(own, self._matmul_dtype) for own in inputs]
        return self._dense(at + "output.dense", grid.attend(index, inputs, dropout, rows))

    def _add(self, residual: tf.Tensor, update: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        update = tf.cast(update, tf.float32)
        return residual + dropout.apply(update, self.config.hidden_dropout_prob)

    def _dense(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        """Model Garden's kernels have an axis for the heads, which a reshape removes for free."""
        dtype = self._matmul_dtype
        kernel = tf.reshape(self._named[f"{name}.weight"], [inputs.shape[-1], -1])
        outputs = tf.matmul(tf.cast(inputs, dtype), tf.cast(kernel, dtype))
        if (bias := self._named.get(f"{name}.bias")) is None:
            return outputs
        # A GPU's deterministic kernel sums the bias's gradient in the type of this addition.
        return tf.nn.bias_add(tf.cast(outputs, tf.float32), tf.reshape(bias, [-1]))

    def _norm(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        outputs = standardize(inputs, self.config.layer_norm_eps) * self._named[f"{name}.weight"]
        bias = self._named.get(f"{name}.bias")
        return outputs if bias is None else outputs + bias


def _is_kernel(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and not name.startswith("embeddings.") and name != _RELATIVE_BIAS
