"""What the tokenizers inside a SavedModel share. Ids are ragged, [texts, tokens]."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_text as tf_text

from spebert_tf.core.errors import SpebertError

Tokenize = Callable[[tf.Tensor], tf.RaggedTensor]
SPACES = r"\t-\r\x{85}\p{Z}"  # Unicode's White_Space, for a character class. RE2's \s is ASCII.
# NUL would end a scan of `regex_split`, so this noncharacter stands in for it.
NUL_STAND_IN = "\ufdd0"


class UnmatchedTokenizer(SpebertError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"tensorflow-text cannot match this model's tokenizer ({reason}), so a SavedModel "
            "cannot take raw text. Call its from_ids signature with ids from the model's "
            "tokenizer.json, or export with --format=onnx, which takes text."
        )


def steps(component: dict[str, Any] | None, supported: set[str]) -> dict[str, dict[str, Any]]:
    """A normalizer's or pre-tokenizer's steps by type. Refuses any other than `supported`."""
    listed = [component] if component else []
    if component and component["type"] == "Sequence":
        listed = component.get("normalizers") or component.get("pretokenizers") or []
    by_type = {step["type"]: step for step in listed}
    if others := by_type.keys() - supported:
        raise UnmatchedTokenizer(f"it uses {', '.join(sorted(others))}")
    return by_type


def by_pieces(texts: tf.Tensor, delimiter: str, kept: str, tokenize: Tokenize) -> tf.RaggedTensor:
    """Splits each text and joins the ids of its pieces, among them the delimiters `kept`."""
    pieces = tf_text.regex_split(texts, delimiter, kept)
    ids = tokenize(pieces.flat_values)
    splits = tf.gather(ids.row_splits, pieces.row_splits)
    return tf.RaggedTensor.from_row_splits(ids.flat_values, splits, validate=False)


def lower_each(texts: tf.Tensor) -> tf.Tensor:
    """Lower-cases character by character, as the tokenizers library does: no final sigma."""
    return tf.strings.lower(tf.strings.regex_replace(texts, "Σ", "σ"), encoding="utf-8")  # noqa: RUF001
