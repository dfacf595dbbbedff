"""Records as a `tf.data.Dataset`, for users' own models."""

import os
from pathlib import Path

import tensorflow as tf

from spebert_tf.core.errors import SpebertError
from spebert_tf.engine.records.meta import Meta
from spebert_tf.engine.records.reader import checked_file

_TOKENS = ("input_ids", "input_mask", "segment_ids")
_PARTS = ("part_ids", "main_mask", "other_mask")


def read_records(
    folder: str | os.PathLike[str], split: str = "train", *, batch_size: int = 32, seed: int = 42
) -> tf.data.Dataset:
    """Batches of `(features, targets)`, as Keras's `fit` takes them.

    The features are int32 matrices, padded to the batch's longest row: `input_ids`, `input_mask`
    and `segment_ids`, and if a parser ran, `part_ids`, `main_mask` and `other_mask`. A target is an
    index into the `labels` of `meta.json`, or a score. It is -1 or NaN for a row that has none.

    Args:
        folder: what `write_records` or `spebert records` wrote.
        split: "train", which each epoch shuffles whole, or "dev" or "test", which keep their order.
        batch_size: rows in a batch.
        seed: for the shuffling.
    """
    meta = Meta.read(place := Path(folder).expanduser())
    if split not in meta.counts:
        raise SpebertError(f"{place} has no {split} records, only {', '.join(meta.counts)}.")
    path, rows = place / f"{split}.tfrecord", meta.counts[split].rows
    names = (*_TOKENS, *_PARTS) if meta.recipe.parser else _TOKENS
    target, dtype = ("label_ids", tf.int64) if meta.recipe.labels else ("score", tf.float32)
    schema = dict.fromkeys(names, tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True))
    schema[target] = tf.io.FixedLenFeature([], dtype)

    def parsed(batch: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        features = tf.io.parse_example(batch, schema)
        return {name: tf.cast(features[name], tf.int32) for name in names}, features[target]

    records = tf.data.TFRecordDataset(str(checked_file(path, meta.counts[split])))
    records = records.apply(tf.data.experimental.assert_cardinality(rows))
    if split == "train":  # A smaller buffer would mix a file that is sorted by label badly.
        records = records.shuffle(rows, seed)
    return records.batch(batch_size).map(parsed).prefetch(1)
