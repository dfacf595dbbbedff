"""A model's description: one encoder, one pooling, and a head for each question."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns.finding import TextColumns
from spebert_tf.data.questions.aspects import Aspects
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.kinds import KIND_OF_HEAD
from spebert_tf.data.tables.cells import name_key
from spebert_tf.models.hub import sentence_modules
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.hub.sentence_modules import Dense
from spebert_tf.models.hub.stored import MODEL_FILE, damaged, read_description
from spebert_tf.models.stored.calibration import Calibration, FamiliarityRule
from spebert_tf.models.stored.fusions import BUILT_IN, OwnLayer, unnamed
from spebert_tf.text.parts import names
from spebert_tf.text.parts.rules import Rules
from spebert_tf.text.parts.tree import ParserInfo

LONGEST_TEXT = 32_768  # Tokens, for a model that reads in windows.
QUERIES = "queries"  # The weight's name.
NESTING_MARGIN = 0.01  # Of a logit. See learning/hierarchy.py.
_STORED_IF_SET = ("parent", "children", "together", "span", "queries")
NGRAM_WEIGHTINGS = ("counts", "presence")  # See learning/ngrams.py.
# The fields of a model, its encoder and its heads that are hashed even at their defaults.
_ALWAYS_HASHED = (
    "encoder", "do_lower_case", "max_seq_length", "heads", "pair_encoding", "pooling", "fusion",
    "parts", "random_parts", "part_projection", "normalize", "parser", "rules", "tagger_units",
    "dense", "prompts", "windows", "ngram_buckets", "name", "kind", "is_pair", "labels",
    "score_range", "pair_features", "dropout", "text_columns", "input_norm", "thresholds",
    "positive_label", "file_layout", "held_out", "text_or_pair", "vocab_size", "hidden_size",
    "num_hidden_layers", "num_attention_heads", "intermediate_size", "max_position_embeddings",
    "type_vocab_size", "hidden_act", "hidden_dropout_prob", "attention_probs_dropout_prob",
    "layer_norm_eps", "model_type", "position_offset", "relative_attention_num_buckets",
    "pre_norm", "rope_thetas", "attention_windows",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class HeadSpec:
    """Calibration and the scale of numbers are in the head's weights, so exports share them."""

    name: str
    kind: str  # A key of `KIND_OF_HEAD`.
    is_pair: bool
    labels: tuple[str, ...] = ()
    score_range: tuple[float, float] | None = None
    pair_features: str = "concat"  # For a linear head on a pair that is encoded separately.
    dropout: float = 0.1
    text_columns: TextColumns = ()  # Of the training file, if it had a header.
    input_norm: float | None = None  # A linear head first scales each embedding to this length.
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)
    positive_label: str | None = None
    file_layout: dict[str, Any] | None = None  # How the training file was read.
    calibration: Calibration | None = None  # What `min_precision` goes by.
    text_or_pair: bool = False  # It takes both, as a hub classifier does. `is_pair` is a guess.
    parent: str | None = None  # The head under whose labels this one's lie.
    children: dict[str, list[str]] | None = None  # By each of those, the labels that may follow it.
    span: tuple[int, int] | None = None  # The columns of the embedding that its own query pools.

    def view(self, vectors: Any) -> Any:
        """The part of some embeddings that it reads."""
        return vectors[..., slice(*self.span)] if self.span else vectors

    def reads_pairs(self, settings: TableSettings) -> bool | None:
        """Whether to read a table as pairs. None leaves it to the flags and the columns' names."""
        if self.text_or_pair and (settings.text_column or not self.is_pair):
            return None
        return self.is_pair

    @property
    def reads_raw_text(self) -> bool:
        return bool((self.file_layout or {}).get("raw_text"))

    @property
    def arities(self) -> tuple[int, ...]:
        """How many texts an example may have."""
        return (1, 2) if self.text_or_pair else (1 + self.is_pair,)

    @property
    def familiarity(self) -> FamiliarityRule | None:
        """Only the models of `train` have one."""
        return self.calibration.familiarity if self.calibration else None

    def calibrated(self, **figures: Any) -> "HeadSpec":
        """With these fields of its calibration changed."""
        assert self.calibration
        return dataclasses.replace(
            self, calibration=dataclasses.replace(self.calibration, **figures)
        )

    @functools.cached_property
    def question(self) -> Question:
        kind = KIND_OF_HEAD[self.kind]
        return kind(self.labels, self.score_range, self.thresholds, self.positive_label, self.name)

    def to_json(self) -> dict[str, Any]:
        stored = dataclasses.asdict(dataclasses.replace(self, calibration=None))
        del stored["calibration"]
        return _without_unset(stored) | {
            "held_out": self.calibration and self.calibration.to_json()
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "HeadSpec":
        own = stored | targets_from_json(stored)
        own["text_columns"] = tuple(map(tuple, own.get("text_columns", ())))
        own["span"] = own.get("span") and tuple(own["span"])
        figures = own.pop("held_out", None)
        return cls(**own, calibration=Calibration.from_json(figures) if figures else None)


def _without_unset(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if value or name not in _STORED_IF_SET}


def targets_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    """The `labels` and `score_range` entries, which records store in the same way."""
    return {
        "labels": tuple(stored["labels"]),
        "score_range": stored["score_range"] and tuple(stored["score_range"]),
    }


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
    own_layer: OwnLayer | None = None  # Where `fusion` is a user's module:Class.
    together: bool = False  # The heads are questions about one text, and are all answered at once.
    queries: int = 0  # Each pools the tokens by attention. The embedding is their vectors in a row.

    @property
    def questions(self) -> tuple[Question, ...]:
        return tuple(head.question for head in self.heads)

    @property
    def ngram_columns(self) -> int:
        return self.encoder.vocab_size + self.ngram_buckets

    @property
    def has_ngram_head(self) -> bool:
        """Whether n-grams add to the logits of its one head."""
        return bool(self.windows and self.ngram_buckets)

    @property
    def aspects(self) -> Aspects | None:
        """Its one question, if that is about topics. See models/stored/aspects.py."""
        return next((own for own in self.questions if isinstance(own, Aspects)), None)

    @property
    def needs_onnx(self) -> bool:
        """Whether only a graph holds all of it."""
        return bool(self.windows or self.aspects)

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
        if self.own_layer:
            return self.own_layer.size
        return self.pooled_size * (self.queries or BUILT_IN[self.fusion].width)

    def size_for(self, head: HeadSpec) -> int:
        """Of what this head reads of an embedding."""
        return self.pooled_size if head.span else self.embedding_size

    @property
    def can_attend(self) -> bool:
        """Whether attention may take the place of its mean pooling."""
        is_plain = self.pooling == "mean" and self.fusion == "none" and not self.dense
        return is_plain and not (self.needs_onnx or any(head.is_pair for head in self.heads))

    def attending(self) -> "ModelSpec":
        """With a query for each head."""
        size = self.pooled_size
        heads = (
            dataclasses.replace(head, span=(index * size, (index + 1) * size))
            for index, head in enumerate(self.heads)
        )
        return dataclasses.replace(self, heads=tuple(heads), queries=len(self.heads))

    def query_of(self, head: HeadSpec) -> int:
        """Its row of the weight `QUERIES`."""
        assert head.span
        return head.span[0] // self.pooled_size

    @property
    def fusion_weights(self) -> dict[str, tuple[int, ...]]:
        own = self.own_layer
        return own.weights if own else BUILT_IN[self.fusion].weights(self.pooled_size)

    def with_fusion(self, named: str | None) -> "ModelSpec":
        """A stored description, with the code of its fusion if the user has `named` that."""
        if not self.own_layer:
            if named not in (None, self.fusion):
                raise SpebertError(f"This model's fusion is {self.fusion}. Drop --fusion.")
            return self
        if named is None or named in BUILT_IN:
            raise unnamed(self.fusion)
        own = OwnLayer.named(named)
        if own.checksum != self.own_layer.checksum:
            raise SpebertError(
                f"--fusion={named} is not the code that {self.fusion} had when this model was "
                "trained. Name that code, or train again."
            )
        own = dataclasses.replace(self.own_layer, kind=own.kind)
        return dataclasses.replace(self, own_layer=own)

    def sequences_of(self, head: HeadSpec) -> int:
        """How many sequences the encoder reads for one example of this head."""
        return 2 if head.is_pair and self.pair_encoding == "separate" else 1

    def head(self, name: str | None) -> HeadSpec:
        """The named head, or the only one. A name may be spelled as loosely as a column's."""
        chosen = [head for head in self.heads if name in (None, head.name)]
        chosen = chosen or [h for h in self.heads if name_key(h.name) == name_key(name or "")]
        if len(chosen) != 1:
            listing = ", ".join(head.name for head in self.heads)
            raise SpebertError(f"Choose one of this model's heads with --head: {listing}.")
        return chosen[0]

    def asked(self, name: str | None) -> tuple[HeadSpec, ...]:
        """The named head; or else the only one, or all that are answered together."""
        return self.heads if self.together and name is None else (self.head(name),)

    def is_nested(self, head: HeadSpec) -> bool:
        """Whether it lies under another head, or another under it."""
        return any(head.parent or head.name == other.parent for other in self.heads)

    def allowed(self, head: HeadSpec) -> np.ndarray:
        """[the parent's labels, the head's]: whether the two may be given together."""
        above, children = self.head(head.parent).labels, head.children or {}
        return np.array([np.isin(head.labels, children.get(own, head.labels)) for own in above])

    def alone(self, head: HeadSpec) -> "ModelSpec":
        """The same encoder, under this head only."""
        head = dataclasses.replace(head, parent=None, children=None)
        return dataclasses.replace(self, heads=(head,), together=False)

    def mean_pooled(self, head: HeadSpec) -> "ModelSpec":
        """As `alone`, and without queries."""
        return dataclasses.replace(self.alone(dataclasses.replace(head, span=None)), queries=0)

    def prompt(self, name: str | None) -> str | None:
        """The named prompt. None stands for the tokenizer's default."""
        prompts = {"query": None, "document": self.prompts.get("passage"), **self.prompts}
        if name is not None and name not in prompts:
            raise SpebertError(f"Choose one of this model's prompts: {', '.join(prompts)}.")
        return prompts.get(name or "")

    def to_json(self) -> dict[str, Any]:
        heads = [head.to_json() for head in self.heads]
        nested = {"heads": heads, "own_layer": self.own_layer and self.own_layer.to_json()}
        stored = dataclasses.asdict(dataclasses.replace(self, heads=(), own_layer=None))
        return _without_unset(stored) | nested

    def identity(self) -> dict[str, Any]:
        """What fingerprints hash. Users have stored some, in pickles and in the names of caches.

        So a field that is added counts only where it is not at its default.
        """
        stored = _identity(self, self.to_json())
        stored["encoder"] = _identity(self.encoder, stored["encoder"])
        stored["heads"] = list(map(_identity, self.heads, stored["heads"]))
        return stored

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
                "own_layer": stored.get("own_layer") and OwnLayer.from_json(stored["own_layer"]),
            }
            return cls(**stored | nested | parsing_from_json(stored, path))
        except (KeyError, TypeError) as error:
            raise damaged(path, repr(error)) from error


def _identity(record: Any, stored: dict[str, Any]) -> dict[str, Any]:
    usual = {field.name: field.default for field in dataclasses.fields(record)}
    return {
        name: value
        for name, value in stored.items()
        if name in _ALWAYS_HASHED or name not in usual or value != usual[name]
    }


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
