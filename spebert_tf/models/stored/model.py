"""A whole model as NumPy arrays: what a folder holds, and what each back end is built from."""

import dataclasses
import functools
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.models.hub import tensors
from spebert_tf.models.hub.stored import MODEL_FILE, WEIGHTS_FILE
from spebert_tf.models.hub.tensors import dense_shapes
from spebert_tf.models.stored.aspects import aspect_shapes
from spebert_tf.models.stored.folder import (
    REFERENCES_FILE,
    read_folder,
    read_references,
    write_folder,
)
from spebert_tf.models.stored.seen import SEEN_FILE, Seen
from spebert_tf.models.stored.spec import NGRAM_WEIGHTINGS, QUERIES, HeadSpec, ModelSpec
from spebert_tf.text.parts.names import PARTS
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.text.vocabulary import Vocabulary

TAGGER_WINDOW = (-2, -1, 0, 1)  # The tokens around each one that the tagger sees.
# Of `part_logits`. Adam moves a weight by about the learning rate in a step, so at 2e-5 an
# unscaled logit would hardly leave zero in a whole run.
PART_LOGIT_SCALE = 100.0
NGRAM_TABLE = "ngram_embeddings.weight"  # A student's, which is stored only inside its graph.


def score_bins(score_range: tuple[float, float]) -> np.ndarray:
    """The score at each bin: the range's whole numbers if it has 3 to 11, else 6 even steps."""
    low, high = score_range
    whole = float(low).is_integer() and float(high).is_integer() and 2 <= high - low <= 10
    return np.linspace(low, high, int(high - low) + 1 if whole else 6, dtype=np.float32)


def weight_shapes(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """By stored name. A kernel is [outputs, inputs]."""
    hidden, size = spec.encoder.hidden_size, spec.pooled_size
    shapes = spec.encoder.weight_shapes()
    sizes = [hidden, *(layer.units for layer in spec.dense)]
    for index, layer in enumerate(spec.dense):
        shapes |= dense_shapes(f"dense.{index}", sizes[index], layer.units)
    for head in spec.heads:
        if layer_size := _head_size(spec, head):
            shapes |= dense_shapes(f"heads.{head.name}", *layer_size)
    if spec.fusion != "none" and spec.part_projection:
        shapes |= dense_shapes("part_projection", size, size)
    shapes |= spec.fusion_weights
    if spec.queries:
        shapes[QUERIES] = (spec.queries, hidden)
    if spec.fusion != "none" and spec.parts == "learned":
        shapes["part_logits"] = (len(PARTS),)
    if units := spec.tagger_units:
        shapes |= dense_shapes("tagger.hidden", len(TAGGER_WINDOW) * 2 * hidden, units)
        shapes |= dense_shapes("tagger.output", units, len(PARTS))
    for name in NGRAM_WEIGHTINGS if spec.has_ngram_head else ():
        shapes[f"ngrams.{name}.weight"] = (spec.heads[0].question.units, spec.ngram_columns)
        shapes[f"ngrams.{name}.scales"] = (spec.ngram_columns,)
    if spec.aspects:
        shapes |= aspect_shapes(spec.aspects, hidden=hidden, vocab_size=spec.encoder.vocab_size)
    return shapes


def _head_size(spec: ModelSpec, head: HeadSpec) -> tuple[int, int] | None:
    """Its dense layer's inputs and outputs, if it has one."""
    sequences = spec.sequences_of(head)
    blocks = 4 if sequences == 2 and head.pair_features == "rich" else sequences
    features = blocks * spec.size_for(head)
    return {
        "softmax": (features, len(head.labels)),
        "sigmoid": (features, len(head.labels)),
        "aspects": (features, len(head.labels)),
        "bins": (features, len(score_bins(head.score_range or (0, 1)))),
        "logistic": (features, 1),
        "regression": (features, 1),
        "probability": (features, 1),
        "cosine_logistic": (1, 1),
        "cosine_regression": (1, 1),
    }.get(head.kind)


@dataclasses.dataclass(frozen=True, eq=False)
class StoredModel:
    spec: ModelSpec
    vocabulary: Vocabulary
    weights: Mapping[str, np.ndarray]  # By their stored names. A kernel is [outputs, inputs].
    references: np.ndarray | None = None  # See trust/familiarity.py.
    seen: Seen = dataclasses.field(default_factory=Seen)

    @classmethod
    def read(cls, folder: Path) -> "StoredModel":
        spec, vocabulary = read_folder(folder)
        path = folder / WEIGHTS_FILE
        with tensors.open_safetensors(path) as stored:
            weights = dict(tensors.read_strictly(weight_shapes(spec), stored, path))
        return cls(spec, vocabulary, weights, read_references(folder, spec), Seen.read(folder))

    def with_fusion(self, named: str | None) -> "StoredModel":
        """See `ModelSpec.with_fusion`."""
        return dataclasses.replace(self, spec=self.spec.with_fusion(named))

    def save(self, folder: Path) -> None:
        """Replaces the folder as a whole, since its files must match their checksums."""
        for name, tensor in self.weights.items():
            if not tensors.is_sound(tensor):
                raise SpebertError(
                    f"Training diverged: {name} reached {np.abs(tensor).max():.3g}, so no model "
                    "was saved. Lower --learning_rate, and start again with --overwrite."
                )
        with files.atomic(folder.absolute()) as scratch:
            if folder.is_dir():  # Keeps what the user put there.
                ours = shutil.ignore_patterns(
                    MODEL_FILE, WEIGHTS_FILE, TOKENIZER_FILE, VOCAB_FILE, REFERENCES_FILE, SEEN_FILE
                )
                shutil.copytree(folder, scratch, symlinks=True, ignore=ours)
            scratch.mkdir(exist_ok=True)
            tensors.save_safetensors(scratch / WEIGHTS_FILE, self.weights)
            names = [WEIGHTS_FILE, *self.write_memory(scratch)]
            write_folder(scratch, self.spec, self.vocabulary, names)

    def write_memory(self, folder: Path) -> list[str]:
        """What it keeps of its training rows. Returns the names of the files."""
        self.seen.write(folder)
        if self.references is None:
            return [SEEN_FILE]
        np.save(folder / REFERENCES_FILE, self.references.astype(np.float32))
        return [SEEN_FILE, REFERENCES_FILE]

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Of each weight."""
        return {
            name: hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
            for name, value in self.weights.items()
        }
