"""An encoder's architecture and vocabulary."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")
_FIRST_RELEASE = (
    "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size",
    "max_position_embeddings", "type_vocab_size", "hidden_act", "hidden_dropout_prob",
    "attention_probs_dropout_prob", "layer_norm_eps",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class EncoderConfig:
    """The keys that Google's `bert_config.json` and the hub's `config.json` share."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    layer_norm_eps: float = 1e-12

    @property
    def checksum(self) -> str:
        """Part of a run's identity. A later field counts only where it departs from BERT's."""
        stated = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.name in _FIRST_RELEASE or getattr(self, field.name) != field.default
        }
        return files.fingerprint(stated)

    @classmethod
    def from_json(cls, stored: Any, path: Path) -> "EncoderConfig":
        fields = dataclasses.fields(cls)
        if not isinstance(stored, dict):
            raise SpebertError(f"{path} is not a BERT configuration.")
        for key, allowed in (
            ("model_type", ("bert",)),
            ("position_embedding_type", ("absolute",)),
            ("hidden_act", ACTIVATIONS),
        ):
            if stored.get(key, allowed[0]) not in allowed:
                raise SpebertError(
                    f"{path} has {key}={stored[key]!r}; only {', '.join(allowed)} is supported. "
                    "Choose a BERT-architecture model for --bert_model."
                )
        missing = [
            f.name for f in fields if f.default is dataclasses.MISSING and f.name not in stored
        ]
        if missing:
            raise SpebertError(
                f"{path} is not a BERT configuration: it lacks {', '.join(missing)}."
            )
        return cls(**{f.name: stored[f.name] for f in fields if f.name in stored})


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Word pieces in the order of their ids, and whether text is lower-cased to match them."""

    pieces: tuple[str, ...] = dataclasses.field(repr=False)
    do_lower_case: bool

    @classmethod
    def read(cls, path: Path, do_lower_case: bool | None) -> "Vocabulary":
        """Reads `vocab.txt`. With None, a vocabulary without capitals counts as uncased."""
        try:
            text = path.read_bytes().decode("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise SpebertError(f"Cannot read the vocabulary {path}: {error}.") from error
        # Not splitlines(): the Chinese vocabulary has U+2028 as a piece.
        pieces = tuple(line.removesuffix("\r") for line in text.removesuffix("\n").split("\n"))
        for special in ("[UNK]", "[CLS]", "[SEP]"):
            if special not in pieces:
                raise SpebertError(f"{path} is not a BERT vocabulary: it lacks {special}.")
        if do_lower_case is None:
            do_lower_case = not any("A" <= piece[:1] <= "Z" for piece in pieces)
        return cls(pieces, do_lower_case)

    @property
    def text(self) -> str:
        """The content of `vocab.txt`."""
        return "\n".join(self.pieces) + "\n"

    @functools.cached_property
    def checksum(self) -> str:
        return files.fingerprint(self.pieces)

    @functools.cached_property
    def cls_id(self) -> int:
        return self.pieces.index("[CLS]")

    @functools.cached_property
    def sep_id(self) -> int:
        return self.pieces.index("[SEP]")
