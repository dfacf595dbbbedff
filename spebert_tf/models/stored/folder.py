"""A model folder's files but for the weights, and the checks that they are whole."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import is_class_name
from spebert_tf.data.questions.kinds import KIND_OF_HEAD
from spebert_tf.models.hub import stored
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.stored import damaged
from spebert_tf.models.stored.fusions import BUILT_IN
from spebert_tf.models.stored.spec import LONGEST_TEXT, HeadSpec, ModelSpec
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.text.vocabulary import Vocabulary

REFERENCES_FILE = "references.npy"  # The `model.json` beside it holds its version and checksum.
_Checks = Iterator[tuple[str, bool]]  # Fields, each with whether its value is possible.
_SHORTEST = 5  # Tokens, as for --max_seq_length.


def read_references(folder: Path, spec: ModelSpec) -> np.ndarray | None:
    """Of a folder whose checksums were checked. Only the models of `train` have any."""
    if not any(head.familiarity for head in spec.heads):
        return None
    if not (folder / REFERENCES_FILE).is_file():
        raise damaged(folder, f"it has no {REFERENCES_FILE}")
    return np.asarray(np.load(folder / REFERENCES_FILE), np.float32)


def read_folder(folder: Path) -> tuple[ModelSpec, Vocabulary]:
    """Refuses a folder in which any file is damaged."""
    spec = ModelSpec.read(folder)
    check_spec(spec, folder / stored.MODEL_FILE)
    return spec, stored.checked_vocabulary(folder)


def write_folder(
    folder: Path, spec: ModelSpec, vocabulary: Vocabulary, weight_files: Iterable[str]
) -> None:
    """Completes a folder that holds `weight_files`."""
    texts = {TOKENIZER_FILE: vocabulary.description}
    if vocabulary.listed:
        texts[VOCAB_FILE] = "\n".join(vocabulary.listed) + "\n"
    for name, text in texts.items():
        files.write_text(folder / name, text)
    description = {
        **spec.to_json(),
        "prompt": vocabulary.prompt,
        "checksums": {name: files.file_sha256(folder / name) for name in (*texts, *weight_files)},
    }
    # Last, because a folder is not a model until it has this file.
    stored.write_description(folder, description)


def check_spec(spec: ModelSpec, path: Path) -> None:
    """`path` is the file that described it."""
    owners: list[tuple[Any, _Checks]] = [
        (spec.encoder, _encoder_checks(spec.encoder)),
        (spec, _model_checks(spec)),
        *((head, _head_checks(head, spec)) for head in spec.heads),
    ]
    try:
        for owner, checks in owners:
            if field := next((field for field, possible in checks if not possible), None):
                raise damaged(path, f"its {field} cannot be {getattr(owner, field)!r:.80}")
    except (AttributeError, TypeError, ValueError) as error:
        raise damaged(path, f"a value has the wrong type ({error})") from error
    for head in spec.heads:
        trained = _labels_of_run(path.parent, head.name)
        if trained != head.labels and sorted(trained) == sorted(head.labels):
            raise damaged(path, "its labels are not in the order that its run recorded")


def _encoder_checks(config: EncoderConfig) -> _Checks:
    """Of the values that the weights' shapes do not settle."""
    heads = config.num_attention_heads
    yield "num_attention_heads", heads > 0 and config.hidden_size % heads == 0
    yield "layer_norm_eps", 0 <= config.layer_norm_eps < 1
    yield "position_offset", 0 <= config.position_offset < config.max_position_embeddings


def _model_checks(spec: ModelSpec) -> _Checks:
    length, longest = spec.max_seq_length, spec.encoder.max_length
    if spec.windows:
        yield "windows", _SHORTEST <= spec.windows.length <= longest and spec.windows.most > 0
        longest = LONGEST_TEXT
    yield "max_seq_length", type(length) is int and _SHORTEST <= length <= longest
    yield "ngram_buckets", type(spec.ngram_buckets) is int and spec.ngram_buckets >= 0
    yield "heads", 0 < len(spec.heads) == len({head.name for head in spec.heads})
    yield "pair_encoding", spec.pair_encoding in ("joint", "separate")
    yield "pooling", spec.pooling in ("cls", "first", "mean", "max")
    yield "queries", type(spec.queries) is int and (not spec.queries or spec.can_attend)
    yield "fusion", is_class_name(spec.fusion) if spec.own_layer else spec.fusion in BUILT_IN
    if own := spec.own_layer:
        yield "own_layer", type(own.size) is int and own.size > 0
    for flag in ("do_lower_case", "random_parts", "part_projection", "normalize"):
        yield flag, isinstance(getattr(spec, flag), bool)


def _head_checks(head: HeadSpec, spec: ModelSpec) -> _Checks:
    yield "kind", head.kind in KIND_OF_HEAD
    labels, has_labels = head.labels, head.question.exclusive or head.question.several
    yield "labels", bool(labels) == has_labels and all(isinstance(name, str) for name in labels)
    yield "labels", len(set(labels)) == len(labels)
    yield "labels", len(labels) == 2 or not head.kind.endswith("logistic")
    yield "kind", not head.question.by_topic or (len(spec.heads) == 1 and not head.is_pair)
    yield "is_pair", isinstance(head.is_pair, bool)
    yield "is_pair", spec.sequences_of(head) == 2 or not head.kind.startswith(("cosine", "match"))
    spans = [(i * spec.pooled_size, (i + 1) * spec.pooled_size) for i in range(spec.queries)]
    yield "span", head.span in spans if spans else head.span is None
    yield "pair_features", head.pair_features in ("concat", "rich")
    yield "input_norm", head.input_norm is None or head.input_norm > 0
    yield "positive_label", head.positive_label in (None, *labels)
    yield "thresholds", all(name in labels and 0 <= p <= 1 for name, p in head.thresholds.items())
    if head.parent is not None:
        heads, top = {own.name: own for own in spec.heads if own.kind == "softmax"}, head
        for _ in heads:  # A circle has no top.
            top = heads.get(top.parent or "", top)
        yield "parent", head.name in heads and top.parent is None
        yield "children", bool(spec.allowed(head).any(axis=1).all())
    low, high = head.score_range or (0, 1)
    yield "score_range", low <= high


def _labels_of_run(folder: Path, head: str) -> tuple[str, ...]:
    """As the run around this model folder recorded them, if there is one."""
    if folder.absolute().name != "model":
        return ()
    run = folder.absolute().parent
    try:
        if recorded := files.read_json(run / "config.json").get("labels"):
            return tuple(recorded[head])
        return tuple(next(iter(files.read_json(run / "metrics.json").values()))["per_class"])
    except (SpebertError, AttributeError, KeyError, StopIteration, TypeError):
        return ()
