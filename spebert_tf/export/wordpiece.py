"""BERT's tokenizer as graph operations, with offsets into the original text.

tensorflow-text's own BERT tokenizers apply NFKC when they lower-case, which gives other ids than
BERT's, and their offsets point into the normalised text. So the words are split here, and only
the WordPiece step is the library's.
"""

import tensorflow as tf
import tensorflow_text as tf_text

from spebert_tf.hub.vocabulary import Vocabulary

_SPACE = r"[\t\n\r\p{Z}]"
_PUNCTUATION = r"!-/:-@\[-`{-~\p{P}"
_CJK = (
    r"\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}"
    r"\x{F900}-\x{FAFF}\x{2F800}-\x{2FA1F}"
)
_PUNCTUATION_ONCE_UNACCENTED = r"\x{1FEF}\x{2260}\x{226E}\x{226F}"
_DROPPED = r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}]"
_LONGEST_WORD = 100
_MOST_BYTES = 4 * _LONGEST_WORD


class WordPiece(tf.Module):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._lower = vocabulary.do_lower_case
        self._single = f"[{_PUNCTUATION}{_CJK}{_PUNCTUATION_ONCE_UNACCENTED * self._lower}]"
        # The library refuses blank and repeated pieces. As in BERT, a repeat's last id counts.
        last = {piece: index for index, piece in enumerate(vocabulary.tokens) if piece}
        self._pieces = tf_text.FastWordpieceTokenizer(
            [p if last.get(p) == i else f"[unused {i}]" for i, p in enumerate(vocabulary.tokens)],
            max_bytes_per_word=_MOST_BYTES,
            token_out_type=tf.int32,
            no_pretokenization=True,
        )

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Tokenizes a vector of UTF-8 strings."""
        texts = tf.strings.regex_replace(texts, r"\x00", "\x01")  # NUL would end the next scan.
        words = tf_text.regex_split(
            texts, f"{_SPACE}|{self._single}", keep_delim_regex_pattern=self._single
        )
        cleaned = tf.strings.regex_replace(words.flat_values, _DROPPED, "")
        if self._lower:
            cleaned = tf_text.normalize_utf8(tf.strings.lower(cleaned, encoding="utf-8"), "NFD")
            cleaned = tf.strings.regex_replace(cleaned, r"\p{Mn}", "")
        too_long = tf.strings.length(cleaned, unit="UTF8_CHAR") > _LONGEST_WORD
        ids = self._pieces.tokenize(tf.where(too_long, "x" * (_MOST_BYTES + 1), cleaned))
        splits = tf.gather(ids.row_splits, words.row_splits)
        return tf.RaggedTensor.from_row_splits(ids.flat_values, splits, validate=False)
