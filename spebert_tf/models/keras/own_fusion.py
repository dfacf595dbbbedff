"""A user's Keras layer in the place of one of SpeBERT's fusions."""

import dataclasses
import functools
from collections.abc import Sequence

import tensorflow as tf
import tf_keras

from spebert_tf.core.errors import SpebertError
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.fusion import Fusion
from spebert_tf.models.keras.weights import Weight
from spebert_tf.models.stored.fusions import OwnLayer, unnamed

_ROWS = 3  # Of the batch that builds the layer.


class OwnFusion(Fusion):
    """Builds the layer for embeddings of `size`.

    Attributes:
        described: `own`, with the shapes that the layer turned out to have.
    """

    def __init__(self, name: str, own: OwnLayer, size: int) -> None:
        super().__init__()
        if own.kind is None:
            raise unnamed(name)
        try:
            self.layer = own.kind()
            fused = self.layer([tf.ones([_ROWS, size])] * 2, training=False)
        except Exception as error:
            raise SpebertError(
                f"--fusion={name} must be made without arguments, and called on [cls, parts], each "
                f"[batch, {size}]. That raised {type(error).__name__}: {error}"
            ) from error
        if not (tf.is_tensor(fused) and fused.shape.rank == 2 and fused.shape[0] == _ROWS):
            found = fused.shape if tf.is_tensor(fused) else f"a {type(fused).__name__}"
            raise SpebertError(
                f"--fusion={name} must return one tensor of [batch, size]. For a batch of {_ROWS} "
                f"it returned {found}."
            )
        if any(each.dtype != tf.float32 for each in (fused, *self.layer.weights)):
            raise SpebertError(f"The weights and the output of --fusion={name} must be float32.")
        shapes = tuple(tuple(variable.shape) for variable in self.layer.weights)
        self.described = dataclasses.replace(own, size=fused.shape[1], shapes=shapes)
        if own.size and (own.size, own.shapes) != (self.described.size, shapes):
            raise SpebertError(f"--fusion={name} has other shapes than when it was trained.")

    def fuse(self, inputs: Sequence[tf.Tensor], dropout: Dropout) -> tf.Tensor:
        for site in self.layer.submodules:
            if type(site) is tf_keras.layers.Dropout and site.noise_shape is None:
                # No checkpoint holds the state of Keras's own, so a resumed run would differ.
                site.call = functools.partial(_dropped, dropout, site.rate)
        return self.layer(list(inputs), training=dropout.is_on)

    def penalty(self) -> tf.Tensor | float:
        return sum(map(tf.reduce_sum, self.layer.losses), 0.0)

    def named_weights(self) -> dict[str, Weight]:
        weights = map(Weight.as_is, self.layer.weights)
        return dict(zip(self.described.weights, weights, strict=True))


def _dropped(dropout: Dropout, rate: float, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
    return dropout.apply(inputs, rate) if training else inputs
