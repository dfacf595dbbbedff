"""Model Garden's BERT encoder, and a padding-free path over the same weights.

Shapes: T tokens in the batch, H hidden. A batch stays one [T, H] matrix through every product,
norm and activation, so no arithmetic is spent on padding.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tf_keras
from official.nlp.modeling.networks import bert_encoder

from spebert_tf.hub.config import EncoderConfig
from spebert_tf.modeling.attention import AttentionGrid
from spebert_tf.modeling.dropout import Dropout, DropoutLayer
from spebert_tf.modeling.layout import Layout
from spebert_tf.text.batches import Batch

_ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": tf.nn.gelu,  # Exact. Model Garden's default approximation is off by 5e-3.
    "gelu_new": functools.partial(tf.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(tf.nn.gelu, approximate=True),
    "relu": tf.nn.relu,
}


class Block(NamedTuple):
    """The Keras layers that hold one transformer block's weights."""

    query: Any
    key: Any
    value: Any
    attention_output: Any
    attention_norm: Any
    intermediate: Any
    output: Any
    output_norm: Any


class Embeddings(NamedTuple):
    words: tf.Variable
    positions: tf.Variable
    segments: tf.Variable
    norm: Any


class Encoder(tf_keras.layers.Layer):
    """BERT with zero weights, for `weights.load_encoder` to fill.

    Model Garden keeps its sublayers private; this class alone reaches for them.
    """

    def __init__(self, config: EncoderConfig, matmul_dtype: str = "float32") -> None:
        super().__init__(name="encoder")
        self.config = config
        self._matmul_dtype = matmul_dtype
        self._activation = _ACTIVATIONS[config.hidden_act]
        self.network = bert_encoder.BertEncoderV2(
            vocab_size=config.vocab_size,
            hidden_size=config.hidden_size,
            num_layers=config.num_hidden_layers,
            num_attention_heads=config.num_attention_heads,
            max_sequence_length=config.max_position_embeddings,
            type_vocab_size=config.type_vocab_size,
            inner_dim=config.intermediate_size,
            inner_activation=lambda x: _ACTIVATIONS[config.hidden_act](x),
            output_dropout=0.0,
            attention_dropout=0.0,
            initializer="zeros",
        )
        one = tf.ones([1, 1], tf.int32)
        # One call builds the weights. It passes the word table by: see `embedded`.
        self.network.get_embedding_layer().build(one.shape)
        word = tf.zeros([1, 1, config.hidden_size])
        self.network({"input_word_embeddings": word, "input_mask": one, "input_type_ids": one * 0})
        self.network._embedding_dropout = DropoutLayer(config.hidden_dropout_prob)
        self.network._embedding_norm_layer.epsilon = config.layer_norm_eps
        for layer in self.network.transformer_layers:
            layer._attention_layer._dropout_layer = DropoutLayer(
                config.attention_probs_dropout_prob
            )
            layer._attention_dropout = DropoutLayer(config.hidden_dropout_prob)
            layer._output_dropout = DropoutLayer(config.hidden_dropout_prob)
            layer._attention_layer_norm.epsilon = config.layer_norm_eps
            layer._output_layer_norm.epsilon = config.layer_norm_eps

    @property
    def embeddings(self) -> Embeddings:
        network = self.network
        return Embeddings(
            network.get_embedding_table(),
            network._position_embedding_layer._position_embeddings,
            network._type_embedding_layer.embeddings,
            network._embedding_norm_layer,
        )

    @property
    def blocks(self) -> list[Block]:
        return [
            Block(
                layer._attention_layer._query_dense,
                layer._attention_layer._key_dense,
                layer._attention_layer._value_dense,
                layer._attention_layer._output_dense,
                layer._attention_layer_norm,
                layer._intermediate_dense,
                layer._output_dense,
                layer._output_layer_norm,
            )
            for layer in self.network.transformer_layers
        ]

    @property
    def pooler(self) -> tf_keras.layers.Dense:
        return self.network.pooler_layer

    def padded(
        self, batch: Batch, layout: Layout, dropout: Dropout, length: int
    ) -> list[tf.Tensor]:
        """The reference: Model Garden's own code on rows padded to `length`.

        Returns each block's states, [T, H].
        """
        cells = tf.stack([layout.sequence_ids, layout.positions], axis=1)
        pad = functools.partial(tf.scatter_nd, cells, shape=[tf.size(batch.lengths), length])
        for layer in self.network.submodules:
            if isinstance(layer, DropoutLayer):
                layer.dropout = dropout
        outputs = self.network(
            {
                "input_word_ids": pad(batch.input_ids),
                "input_mask": pad(tf.ones_like(batch.input_ids)),
                "input_type_ids": pad(batch.segment_ids),
            }
        )
        return [tf.gather_nd(states, cells) for states in outputs["encoder_outputs"]]

    def embedded(self, batch: Batch, layout: Layout) -> tf.Tensor:
        """What the first block reads, [T, H]."""
        tables = self.embeddings
        # A gather on the variable itself would make TensorFlow copy the table at each later read.
        rows = [
            tf.gather(tables.words.read_value(), batch.input_ids),
            tf.gather(tables.positions.read_value(), layout.positions),
            tf.gather(tables.segments.read_value(), batch.segment_ids),
        ]
        return self._norm(tables.norm, tf.add_n(rows))

    def flat(
        self, batch: Batch, layout: Layout, dropout: Dropout, wanted: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Returns each block's states, [T, H].

        With `wanted`, the last block returns only those rows: no later layer reads the others, so
        three quarters of that block's arithmetic on them is saved.
        """
        config = self.config
        grid = AttentionGrid(batch, layout, config.num_attention_heads)
        states = dropout.apply(self.embedded(batch, layout), config.hidden_dropout_prob)
        outputs = []
        for number, block in enumerate(self.blocks, 1):
            rows = wanted if number == config.num_hidden_layers else None
            states = self._block(block, states, grid, dropout, rows)
            outputs.append(states)
        return outputs

    def _block(
        self,
        block: Block,
        states: tf.Tensor,
        grid: AttentionGrid,
        dropout: Dropout,
        rows: tf.Tensor | None,
    ) -> tf.Tensor:
        def add_and_norm(norm: Any, residual: tf.Tensor, update: tf.Tensor) -> tf.Tensor:
            update = dropout.apply(tf.cast(update, tf.float32), self.config.hidden_dropout_prob)
            return self._norm(norm, residual + update)

        query, key, value = (self._dense(layer, states) for layer in block[:3])
        context = grid.attend(
            query, key, value, dropout, self.config.attention_probs_dropout_prob, rows
        )
        states = states if rows is None else tf.gather(states, rows)
        states = add_and_norm(
            block.attention_norm, states, self._dense(block.attention_output, context)
        )
        inner = self._activation(self._dense(block.intermediate, states))
        return add_and_norm(block.output_norm, states, self._dense(block.output, inner))

    def _dense(self, layer: Any, inputs: tf.Tensor) -> tf.Tensor:
        """Model Garden's kernels have an axis for the heads, which a reshape removes for free."""
        kernel = tf.reshape(layer.kernel, [inputs.shape[-1], -1])
        inputs, kernel, bias = (
            tf.cast(x, self._matmul_dtype) for x in (inputs, kernel, tf.reshape(layer.bias, [-1]))
        )
        return tf.nn.bias_add(tf.matmul(inputs, kernel), bias)

    def _norm(self, layer: Any, inputs: tf.Tensor) -> tf.Tensor:
        centred = inputs - tf.reduce_mean(inputs, axis=1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), axis=1, keepdims=True)
        return (
            centred * tf.math.rsqrt(variance + self.config.layer_norm_eps) * layer.gamma
            + layer.beta
        )
