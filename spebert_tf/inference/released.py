"""The fingerprint that release 0.2 put in the pickle of a Predictor."""

import dataclasses

from spebert_tf.core import files
from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.model_folder.spec import ModelSpec

_LATER_FIELDS = ("windows", "ngram_buckets")
_LATER_HEAD_FIELDS = ("text_or_pair",)


def fingerprint(spec: ModelSpec, vocabulary: Vocabulary, weights_checksum: str) -> str:
    description = {k: v for k, v in dataclasses.asdict(spec).items() if k not in _LATER_FIELDS}
    description["heads"] = [
        {k: v for k, v in head.items() if k not in _LATER_HEAD_FIELDS}
        for head in description["heads"]
    ]
    return files.fingerprint([[description, vocabulary.full_checksum], weights_checksum])
