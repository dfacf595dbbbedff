"""A model's description: one encoder, one pooling and named heads."""

import dataclasses
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.hub.config import EncoderConfig
from spebert_tf.hub.encoders import MODEL_FILE, MODEL_FORMAT_VERSION
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.parts import names
from spebert_tf.parts.rules import Rules
from spebert_tf.parts.tree import ParserInfo


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    encoder: EncoderConfig
    do_lower_case: bool
    max_seq_length: int
    heads: tuple[HeadSpec, ...]
    pair_encoding: str = "joint"  # Or separate.
    pooling: str = "cls"  # Or mean.
    fusion: str = "none"
    parts: str = "other"
    random_parts: bool = False  # Pool as many pieces as `parts` has, drawn at random.
    part_projection: bool = True
    normalize: bool = False  # Whether `encode` returns vectors of length 1.
    parser: ParserInfo | None = None
    rules: Rules | None = None
    tagger_units: int | None = None  # None until a tagger has been fitted.

    @property
    def needs_parts(self) -> bool:
        return needs_parts(self.fusion, self.parts)

    @property
    def part_ids(self) -> tuple[int, ...]:
        return names.part_ids(self.parts)

    @property
    def embedding_size(self) -> int:
        return self.encoder.hidden_size * (2 if self.fusion == "concat" else 1)

    def sequences_of(self, head: HeadSpec) -> int:
        """How many sequences the encoder reads for one example of this head."""
        return 2 if head.is_pair and self.pair_encoding == "separate" else 1

    def head(self, name: str | None) -> HeadSpec:
        """The named head, or the only one."""
        chosen = [head for head in self.heads if name in (None, head.name)]
        if len(chosen) != 1:
            listing = ", ".join(head.name for head in self.heads)
            raise SpebertError(f"Choose one of this model's heads with --head: {listing}.")
        return chosen[0]

    @classmethod
    def read(cls, folder: Path) -> "ModelSpec":
        path = folder / MODEL_FILE
        stored = files.read_versioned(path, MODEL_FORMAT_VERSION)
        try:
            nested: dict[str, Any] = {
                "encoder": EncoderConfig.from_json(stored["encoder"], path),
                "heads": tuple(map(HeadSpec.from_json, stored["heads"])),
            }
            return cls(**stored | nested | parsing_from_json(stored, path))
        except (KeyError, TypeError) as error:
            raise SpebertError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error


def needs_parts(fusion: str | None, parts: str | None) -> bool:
    """Whether a model with these settings needs a parser."""
    return fusion != "none" and parts != "all"


def parsing_from_json(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The `parser` and `rules` entries, which records store in the same way."""
    return {
        "parser": stored["parser"] and ParserInfo(**stored["parser"]),
        "rules": stored["rules"] and Rules.from_json(stored["rules"], path),
    }
