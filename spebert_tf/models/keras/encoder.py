"""A pretrained encoder as a layer for users' own models."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from spebert_tf.core.settings.groups import EncoderSettings
from spebert_tf.models.hub.encoders import find_encoder
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.keras2 import PublicLayer
from spebert_tf.models.keras.layout import Layout, unpacked
from spebert_tf.models.keras.storage import read_weights
from spebert_tf.models.keras.transformer import Transformer
from spebert_tf.models.stored.spec import ModelSpec


@tf_keras.utils.register_keras_serializable("spebert_tf")
class PretrainedEncoder(PublicLayer):
    """Equations 1 and 2, with trainable, pretrained weights.

    Call it on a dict of `input_ids`, `input_mask` and `segment_ids`, each [batch, length]. As Model
    Garden's encoders do, it returns a dict of `sequence_output`, [batch, length, hidden], and
    `pooled_output`, which is [CLS] through the pooler, [batch, hidden]. Padding costs no
    arithmetic, and its states are zeros.

    Args:
        bert_model: a preset, a hub name, a folder or a run, as for --bert_model.
    """

    def __init__(self, bert_model: str | os.PathLike[str] = "base", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bert_model = os.fspath(bert_model)
        found = find_encoder(EncoderSettings(bert_model=self.bert_model, max_seq_length=5))
        self.transformer = Transformer(found.config)
        weights = self.transformer.named_weights()
        spec = ModelSpec(found.config, found.vocabulary.do_lower_case, found.config.max_length, ())
        for name, value in read_weights(found, spec):
            weights[name].set(value)

    def call(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        present = tf.cast(inputs["input_mask"], tf.bool)
        cells = tf.where(present)
        ids, segments = (
            tf.cast(tf.gather_nd(inputs[name], cells), tf.int32)
            for name in ("input_ids", "segment_ids")
        )
        lengths = tf.math.count_nonzero(present, axis=1, dtype=tf.int32)
        batch = unpacked(ids, segments, tf.zeros_like(ids), lengths)
        layout = Layout.of(batch)
        seed = tf.random.uniform([2], 0, 2**31, tf.int64) if training else None
        states = self.transformer.flat(batch, layout, Dropout(seed))[-1]
        size = self.transformer.config.hidden_size
        shape = tf.concat([tf.shape(present, tf.int64), [size]], axis=0)
        padded = tf.ensure_shape(tf.scatter_nd(cells, states, shape), [*present.shape, size])
        pooled = self.transformer.pooler(tf.gather(states, layout.starts))
        return {"sequence_output": padded, "pooled_output": pooled}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bert_model": self.bert_model}
