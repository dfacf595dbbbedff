"""BERT on Model Garden's weights, so that Model Garden's padded code can serve as the reference."""

import functools

import tensorflow as tf
from official.nlp.modeling.networks import bert_encoder

from spebert_tf.models.keras.dropout import Dropout, DropoutLayer
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.transformer import ACTIVATIONS, Transformer
from spebert_tf.models.keras.weights import layer_weights
from spebert_tf.text.batches import Batch


class Bert(Transformer):
    """Model Garden keeps its sublayers private; this class alone reaches for them."""

    def _new_variables(self) -> dict[str, tf.Variable]:
        config = self.config
        self.network = network = bert_encoder.BertEncoderV2(
            vocab_size=config.vocab_size,
            hidden_size=config.hidden_size,
            num_layers=config.num_hidden_layers,
            num_attention_heads=config.num_attention_heads,
            max_sequence_length=config.max_position_embeddings,
            type_vocab_size=config.type_vocab_size,
            inner_dim=config.intermediate_size,
            inner_activation=lambda x: ACTIVATIONS[config.hidden_act](x),
            output_dropout=0.0,
            attention_dropout=0.0,
            initializer="zeros",
        )
        one = tf.ones([1, 1], tf.int32)
        # One call builds the weights. It passes the word table by: see `embedded`.
        network.get_embedding_layer().build(one.shape)
        word = tf.zeros([1, 1, config.hidden_size])
        network({"input_word_embeddings": word, "input_mask": one, "input_type_ids": one * 0})
        network._embedding_dropout = DropoutLayer(config.hidden_dropout_prob)
        layers = {
            "embeddings.LayerNorm": network._embedding_norm_layer,
            "pooler.dense": network.pooler_layer,
        }
        for index, block in enumerate(network.transformer_layers):
            attention, at = block._attention_layer, f"encoder.layer.{index}."
            attention._dropout_layer = DropoutLayer(config.attention_probs_dropout_prob)
            block._attention_dropout = DropoutLayer(config.hidden_dropout_prob)
            block._output_dropout = DropoutLayer(config.hidden_dropout_prob)
            layers |= {
                at + "attention.self.query": attention._query_dense,
                at + "attention.self.key": attention._key_dense,
                at + "attention.self.value": attention._value_dense,
                at + "attention.output.dense": attention._output_dense,
                at + "attention.output.LayerNorm": block._attention_layer_norm,
                at + "intermediate.dense": block._intermediate_dense,
                at + "output.dense": block._output_dense,
                at + "output.LayerNorm": block._output_layer_norm,
            }
        tables = {
            "word": network.get_embedding_table(),
            "position": network._position_embedding_layer._position_embeddings,
            "token_type": network._type_embedding_layer.embeddings,
        }
        named = {f"embeddings.{kind}_embeddings.weight": table for kind, table in tables.items()}
        for name, layer in layers.items():
            if name.endswith("LayerNorm"):
                layer.epsilon = config.layer_norm_eps
            named |= {key: weight.variable for key, weight in layer_weights(name, layer).items()}
        return named

    def padded(
        self, batch: Batch, layout: Layout, dropout: Dropout, length: int
    ) -> list[tf.Tensor]:
        """Model Garden's own code on rows padded to `length`: each block's states, [T, H]."""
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
