"""A model's description: one encoder, one pooling and named heads."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.hub import sentence_modules
from spebert_tf.hub.config import EncoderConfig
from spebert_tf.hub.encoders import Encoder
from spebert_tf.hub.sentence_modules import Dense
from spebert_tf.hub.stored import MODEL_FILE, damaged, read_description
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.parts import names
from spebert_tf.parts.rules import Rules
from spebert_tf.parts.tree import ParserInfo

LONGEST_TEXT = 32_768  # Tokens, for a model that reads in windows.
NGRAM_WEIGHTINGS = ("counts", "presence")  # See learning/ngrams.py.


class Windows(NamedTuple):
    """A long text's embedding is the mean of its windows'."""

    length: int  # In tokens, with [CLS] and [SEP].
    most: int  # Of one text. If it needs more, they are spread over it.


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    encoder: EncoderConfig
    do_lower_case: bool
    max_seq_length: int
    heads: tuple[HeadSpec, ...]
    pair_encoding: str = "joint"  # Or separate.
    pooling: str = "cls"  # [CLS] through the pooler. Or first, which is [CLS] itself, mean or max.
    fusion: str = "none"
    parts: str = "other"
    random_parts: bool = False  # Pool as many tokens as `parts` has, drawn at random.
    part_projection: bool = True
    normalize: bool = False  # Whether `encode` returns vectors of length 1.
    parser: ParserInfo | None = None
    rules: Rules | None = None
    tagger_units: int | None = None  # None until a tagger has been fitted.
    dense: tuple[Dense, ...] = ()  # A sentence encoder's layers after pooling.
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)  # A sentence encoder's.
    windows: Windows | None = None  # With them, `max_seq_length` may pass the encoder's length.
    ngram_buckets: int = 0  # That 2-grams are hashed into. 0 for a model without n-grams.

    @property
    def ngram_columns(self) -> int:
        return self.encoder.vocab_size + self.ngram_buckets

    @property
    def has_ngram_head(self) -> bool:
        """Whether n-grams add to the logits of its one head."""
        return bool(self.windows and self.ngram_buckets)

    @property
    def needs_parts(self) -> bool:
        return needs_parts(self.fusion, self.parts)

    @property
    def part_ids(self) -> tuple[int, ...]:
        return names.part_ids(self.parts)

    @property
    def pooled_size(self) -> int:
        return self.dense[-1].units if self.dense else self.encoder.hidden_size

    @property
    def embedding_size(self) -> int:
        return self.pooled_size * (2 if self.fusion == "concat" else 1)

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

    def prompt(self, name: str | None) -> str | None:
        """The named prompt. None stands for the tokenizer's default."""
        prompts = {"query": None, "document": self.prompts.get("passage"), **self.prompts}
        if name is not None and name not in prompts:
            raise SpebertError(f"Choose one of this model's prompts: {', '.join(prompts)}.")
        return prompts.get(name or "")

    @classmethod
    def read(cls, folder: Path) -> "ModelSpec":
        path = folder / MODEL_FILE
        stored = read_description(folder)
        for key in ("prompt", "checksums"):  # They belong to the tokenizer and the files.
            stored.pop(key, None)
        try:
            nested: dict[str, Any] = {
                "heads": tuple(map(HeadSpec.from_json, stored["heads"])),
                "dense": tuple(Dense(*layer) for layer in stored.get("dense", ())),
                "windows": Windows(*stored["windows"]) if stored.get("windows") else None,
            }
            return cls(**stored | nested | parsing_from_json(stored, path))
        except (KeyError, TypeError) as error:
            raise damaged(path, repr(error)) from error


def sentence_spec(encoder: Encoder) -> ModelSpec:
    """The model that embeds texts as this encoder's folder says, and scores a pair by cosine."""
    folder, config = encoder.source.folder, encoder.config
    own: dict[str, Any]
    if encoder.source.is_model_folder:
        run = ModelSpec.read(folder)
        own = {key: getattr(run, key) for key in ("pooling", "dense", "normalize", "prompts")}
        length = min(run.max_seq_length, config.max_length)
    else:
        modules = sentence_modules.read_modules(folder, encoder.name)
        own = {
            "pooling": modules.pooling,
            "dense": tuple(layer for _, layer in modules.dense),
            "normalize": modules.normalize,
            "prompts": sentence_modules.read_prompts(folder)[1],
        }
        length = min(modules.max_seq_length or config.max_length, config.max_length)
    heads = (HeadSpec("similarity", "cosine", is_pair=True, score_range=(0, 1)),)
    return ModelSpec(config, encoder.vocabulary.do_lower_case, length, heads, "separate", **own)


def needs_parts(fusion: str | None, parts: str | None) -> bool:
    """Whether a model with these settings needs a parser."""
    return fusion != "none" and parts != "all"


def parsing_from_json(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The `parser` and `rules` entries, which records store in the same way."""
    return {
        "parser": stored["parser"] and ParserInfo(**stored["parser"]),
        "rules": stored["rules"] and Rules.from_json(stored["rules"], path),
    }
