"""The twin of text/features.py that runs inside a SavedModel."""

from collections.abc import Sequence

import tensorflow as tf

from spebert_tf.export.graph_text import SPACES
from spebert_tf.export.graph_text import UnmatchedTokenizer as UnmatchedTokenizer
from spebert_tf.export.tokenizer import GraphTokenizer
from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.text.features import kept_lengths

# What `str.strip` removes, as it does from every text that Python is given. BPE would see it.
_MARGINS = rf"^[{SPACES}\x1c-\x1f]+|[{SPACES}\x1c-\x1f]+$"


class GraphFeaturizer:
    def __init__(self, vocabulary: Vocabulary, max_seq_length: int, pair_encoding: str) -> None:
        self._vocabulary = vocabulary
        self._room = max_seq_length - 2
        self._joint = pair_encoding == "joint"
        self._tokenize = GraphTokenizer(vocabulary)

    def __call__(self, texts: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One or two vectors of strings -> a batch's input ids, segment ids and lengths."""
        texts = [tf.strings.unicode_transcode(text, "UTF-8", "UTF-8") for text in texts]
        texts = [tf.strings.regex_replace(text, _MARGINS, "") for text in texts]
        if not self._joint and len(texts) == 2:
            texts = [tf.reshape(tf.stack(texts, axis=1), [-1])]
        texts[0] = self._vocabulary.prompt + texts[0]
        tokens = [self._tokenize(text) for text in texts]
        cls_id, sep_id, separators, second_segment = self._vocabulary.template
        lengths = [ids.row_lengths() for ids in tokens]
        kept: Sequence[tf.Tensor] = [tf.minimum(lengths[0], self._room)]
        if len(tokens) == 2:
            room = self._room - separators
            kept = kept_lengths(lengths[0], lengths[1], room, tf.minimum, tf.maximum)
        tokens = [
            tf.gather(ids.flat_values, tf.ragged.range(ids.row_starts(), ids.row_starts() + count))
            for ids, count in zip(tokens, kept, strict=True)
        ]
        cls, sep = (tf.fill([tokens[0].nrows(), 1], index) for index in (cls_id, sep_id))
        if len(tokens) == 1:
            ids = tf.concat([cls, tokens[0], sep], 1)
            segments = ids * 0
        else:
            first = tf.concat([cls, tokens[0], *[sep] * separators], 1)
            second = tf.concat([tokens[1], sep], 1)
            ids = tf.concat([first, second], 1)
            segments = tf.concat([first * 0, second * 0 + second_segment], 1)
        return ids.flat_values, segments.flat_values, tf.cast(ids.row_lengths(), tf.int32)
