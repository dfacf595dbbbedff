"""An encoder's architecture, and the names and shapes of its weights."""

import dataclasses
import math
from typing import Any

import numpy as np

from spebert_tf.core import files

NGRAM_ENCODER = "ngrams"  # The `model_type` of a student, which has no layers.
FARTHEST_OFFSET = 128  # MPNet treats tokens that are farther apart as this far apart.
BERT_FIELDS = (
    "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size",
    "max_position_embeddings", "type_vocab_size", "hidden_act", "hidden_dropout_prob",
    "attention_probs_dropout_prob", "layer_norm_eps",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class EncoderConfig:
    """Every family's architecture, in BERT's terms. hub/families.py translates."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2  # 0 for an encoder without segments.
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    layer_norm_eps: float = 1e-12
    model_type: str = "bert"
    position_offset: int = 0  # The row of the position table that the first token reads.
    relative_attention_num_buckets: int = 0  # Of a bias that all layers add to attention's scores.
    pre_norm: bool = False  # ModernBERT's block: norms first, a gated activation, and no biases.
    rope_thetas: tuple[float, ...] = ()  # By layer. Rotary positions replace the position table.
    attention_windows: tuple[int, ...] = ()  # By layer, how far a token looks; 0 for no limit.

    @property
    def checksum(self) -> str:
        """Part of a run's identity. A later field counts only where it departs from BERT's."""
        stated = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.name in BERT_FIELDS or getattr(self, field.name) != field.default
        }
        return files.fingerprint(stated)

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.position_offset

    @property
    def multiplications(self) -> int:
        """For each token, by the layers' kernels. They are most of the encoder's arithmetic."""
        return sum(
            math.prod(shape)
            for name, shape in self.weight_shapes().items()
            if name.startswith("encoder.layer.") and len(shape) == 2
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "EncoderConfig":
        """Reads what `dataclasses.asdict` gave."""
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        return cls(**fields)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The weights by their stored names, which are BERT's. A kernel is [outputs, inputs]."""
        hidden, inner = self.hidden_size, self.intermediate_size
        rows = {
            "word": self.vocab_size,
            "position": 0 if self.rope_thetas else self.max_position_embeddings,
            "token_type": self.type_vocab_size,
        }
        shapes: dict[str, tuple[int, ...]] = {
            f"embeddings.{table}_embeddings.weight": (count, hidden)
            for table, count in rows.items()
            if count
        }
        if buckets := self.relative_attention_num_buckets:
            shapes["encoder.relative_attention_bias.weight"] = (buckets, self.num_attention_heads)
        norm, square = (hidden,), (hidden, hidden)
        block: dict[str, tuple[int, ...]] = {
            "attention.self.query": square,
            "attention.self.key": square,
            "attention.self.value": square,
            "attention.output.dense": square,
            "attention.LayerNorm" if self.pre_norm else "attention.output.LayerNorm": norm,
            "intermediate.dense": (inner, hidden),
            **({"intermediate.gate": (inner, hidden)} if self.pre_norm else {}),
            "output.dense": (hidden, inner),
            "intermediate.LayerNorm" if self.pre_norm else "output.LayerNorm": norm,
        }
        layers: dict[str, tuple[int, ...]] = {"embeddings.LayerNorm": norm}
        for index in range(self.num_hidden_layers):
            layers |= {f"encoder.layer.{index}.{name}": shape for name, shape in block.items()}
        if self.pre_norm:
            del layers["encoder.layer.0.attention.LayerNorm"]  # The embeddings' norm serves.
            layers["encoder.LayerNorm"] = norm
        for name, shape in layers.items():
            shapes[f"{name}.weight"] = shape
            if not self.pre_norm:
                shapes[f"{name}.bias"] = shape[:1]
        return shapes | {"pooler.dense.weight": square, "pooler.dense.bias": norm}

    def relative_buckets(self) -> np.ndarray:
        """The bucket of each offset, key minus query, from -FARTHEST_OFFSET to FARTHEST_OFFSET.

        Each side has half of the buckets: one for each near offset, then ever wider ones.
        """
        offsets = np.arange(-FARTHEST_OFFSET, FARTHEST_OFFSET + 1)
        side = self.relative_attention_num_buckets // 2
        near, distances = side // 2, np.abs(offsets)
        growth = np.log2(np.maximum(distances, near) / near) / np.log2(FARTHEST_OFFSET / near)
        far = np.minimum(near + (growth * (side - near)).astype(int), side - 1)
        buckets: np.ndarray = np.where(distances < near, distances, far) + side * (offsets > 0)
        return buckets.astype(np.int32)
