"""The twin of models/keras/transformer.py. Shapes: T tokens in the batch, H hidden.

Norms and biases are left unfused: ONNX Runtime's SkipLayerNormalization and BiasGelu are slower on
a CPU than the operators that they replace.
"""

import functools

import numpy as np

from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.onnx.attention import Attention, GraphLayout
from spebert_tf.models.onnx.graph import Graph, Value
from spebert_tf.models.onnx.weights import ACTIVATIONS, Float32, Weights


class EncoderGraph:
    def __init__(
        self,
        g: Graph,
        config: EncoderConfig,
        weights: Weights,
        layout: GraphLayout,
        arithmetic: Float32,
    ) -> None:
        self._g = g
        self._config = config
        self._weights = weights
        self._layout = layout
        self._arithmetic = arithmetic
        self._activation = ACTIVATIONS[config.hidden_act]
        self._attention = Attention(g, config, weights, layout)

    def states(self, ids: Value, segments: Value, wanted: Value | None = None) -> list[Value]:
        """The embeddings' and each block's states, [T, H]. The last has only the rows `wanted`."""
        config = self._config
        block = self._pre_norm_block if config.pre_norm else self._post_norm_block
        states = [self._embedded(ids, segments)]
        for index in range(config.num_hidden_layers):
            rows = wanted if index == config.num_hidden_layers - 1 else None
            states.append(block(index, states[-1], rows))
        if config.pre_norm:
            states[-1] = self._norm("encoder.LayerNorm", states[-1])
        return states

    def _embedded(self, ids: Value, segments: Value) -> Value:
        config, weights = self._config, self._weights
        total = self._arithmetic.lookup(weights["embeddings.word_embeddings.weight"], ids)
        if not config.rope_thetas:
            table = weights["embeddings.position_embeddings.weight"][config.position_offset :]
            total += self._g.constant(table)[self._layout.positions]
        if config.type_vocab_size:
            table = weights["embeddings.token_type_embeddings.weight"]
            total += self._g.constant(table)[segments] if len(table) > 1 else table[0]
        return self._norm("embeddings.LayerNorm", total)

    def _post_norm_block(self, index: int, states: Value, rows: Value | None) -> Value:
        at = f"encoder.layer.{index}."
        update = self._attend(index, states, rows)
        states = states if rows is None else states[rows]
        # The last layer's bias rides on the residual, which saves adding it, and the layer before
        # takes it off again.
        (scale, shift), (first, first_bias), (last, last_bias) = (
            self._weights.layer(at + name)
            for name in ("attention.output.LayerNorm", "intermediate.dense", "output.dense")
        )
        assert shift is not None and first_bias is not None and last_bias is not None
        states = self._scaled_norm(states + update, scale, shift + last_bias)
        inner = self._activation(
            self._arithmetic.dense(states, (first, first_bias - last_bias @ first))
        )
        update = self._arithmetic.dense_after_activation(
            inner, last, self._tokens(rows), gated=False
        )
        return self._norm(at + "output.LayerNorm", states + update)

    def _pre_norm_block(self, index: int, states: Value, rows: Value | None) -> Value:
        at = f"encoder.layer.{index}."
        normed = self._norm(at + "attention.LayerNorm", states) if index else states
        states = (states if rows is None else states[rows]) + self._attend(index, normed, rows)
        normed = self._norm(at + "intermediate.LayerNorm", states)
        inner = self._activation(self._dense(normed, at + "intermediate.dense"))
        inner *= self._dense(normed, at + "intermediate.gate")
        kernel, _ = self._weights.layer(at + "output.dense")
        return states + self._arithmetic.dense_after_activation(
            inner, kernel, self._tokens(rows), gated=True
        )

    def _attend(self, index: int, states: Value, rows: Value | None) -> Value:
        at = f"encoder.layer.{index}.attention."
        inputs = self._weights.layer(at + "self.query", at + "self.key", at + "self.value")
        attend = functools.partial(self._attention.attend, index, wanted=rows)
        output = self._weights.layer(at + "output.dense")
        return self._arithmetic.attention(states, inputs, attend, output)

    def _tokens(self, rows: Value | None) -> Value:
        return self._layout.positions if rows is None else rows

    def _dense(self, x: Value, name: str) -> Value:
        return self._arithmetic.dense(x, self._weights.layer(name))

    def _norm(self, name: str, x: Value) -> Value:
        return self._scaled_norm(x, *self._weights.layer(name))

    def _scaled_norm(self, x: Value, scale: np.ndarray, shift: np.ndarray | None) -> Value:
        epsilon = float(self._config.layer_norm_eps)
        return self._g.LayerNormalization(x, scale, shift, epsilon=epsilon)
