"""Writes a data set as TFRecords."""

import collections
import logging
from pathlib import Path

import tensorflow as tf

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.data import tasks
from spebert_tf.data.examples import Dataset, Example
from spebert_tf.engine.records.meta import META_FILE, Meta, Recipe, SplitCounts
from spebert_tf.engine.records.reader import SUFFIXES, Records
from spebert_tf.models.stored.seen import SEEN_FILE
from spebert_tf.text.features import Encoded, Featurizer
from spebert_tf.text.parts.extractor import PartExtractor
from spebert_tf.text.parts.names import GROUPS
from spebert_tf.text.vocabulary import Vocabulary

_log = logging.getLogger(__name__)
_EXAMPLES_AT_ONCE = 4096
_UNFINISHED = ".unfinished"  # Marks record files without meta.json as ours.


class RecordWriter:
    def __init__(
        self,
        dataset: Dataset,
        vocabulary: Vocabulary,
        extractor: PartExtractor | None,
        *,
        max_seq_length: int,
        padding: str = "none",
        pair_encoding: str = "joint",
    ) -> None:
        self._dataset = dataset
        self._vocabulary = vocabulary
        self._extractor = extractor
        # Records tell a benchmark by its name, which a user's file may have too.
        is_namesake = tasks.is_benchmark(dataset.name) and not dataset.is_benchmark
        self.recipe = Recipe(
            name=f"own-{dataset.name}" if is_namesake else dataset.name,
            data=dataset.checksums,
            labels=dataset.question.labels,
            score_range=dataset.question.score_range,
            is_pair=dataset.is_pair,
            language=dataset.language,
            num_folds=dataset.num_folds,
            vocabulary=vocabulary.checksum_for(
                text
                for split in dataset.splits.values()
                for e in split.examples
                for text in e.texts
            ),
            do_lower_case=vocabulary.do_lower_case,
            max_seq_length=max_seq_length,
            padding=padding,
            pair_encoding=pair_encoding,
            parser=extractor.parser.info if extractor else None,
            rules=extractor.rules if extractor else None,
            kind=dataset.question.kind,
        )

    def cached(self) -> Records:
        """The records in the cache, which are written only if no run has needed them before."""
        return self.into(cache.private("records") / self.recipe.fingerprint[:20], overwrite=True)

    def into(self, folder: Path, *, overwrite: bool = False) -> Records:
        """Writes the records, unless the folder already holds these very ones."""
        with cache.building(folder / META_FILE):
            files.remove_partial(folder)
            if (folder / META_FILE).is_file():
                try:
                    if Meta.read(folder).recipe != self.recipe:
                        raise SpebertError(f"{folder} holds records of other data or settings.")
                    records = Records(folder)
                    _log.info("Reusing the records in %s", folder)
                    return records
                except SpebertError as error:
                    if not overwrite:
                        raise SpebertError(f"{error} Pass --overwrite to replace them.") from error
                    _log.warning("%s Replacing them.", error)
            elif (foreign := next(folder.glob("*.tfrecord"), None)) and not (
                overwrite or (folder / _UNFINISHED).exists()
            ):
                raise SpebertError(
                    f"{foreign} is another program's file. Choose another --output_dir."
                )
            files.write_text(folder / _UNFINISHED, "")
            for name in (META_FILE, SEEN_FILE, "train.tfrecord", "dev.tfrecord", "test.tfrecord"):
                files.remove(folder / name)
            self._write(folder)
            files.remove(folder / _UNFINISHED)
            return Records(folder)

    def _write(self, folder: Path) -> None:
        """Writes the splits, and `meta.json` last: its checksums vouch for the files."""
        recipe = self.recipe
        featurizer = Featurizer(
            self._vocabulary, recipe.max_seq_length, recipe.pair_encoding, self._extractor
        )
        try:
            counts = {
                name: self._write_split(name, featurizer, folder / f"{name}.tfrecord")
                for name in self._dataset.splits
            }
        finally:
            if self._extractor:
                self._extractor.parser.close()
        Meta(recipe, counts).write(folder)

    def _write_split(self, name: str, featurizer: Featurizer, path: Path) -> SplitCounts:
        examples = self._dataset.splits[name].examples
        tally: collections.Counter[str] = collections.Counter()
        verb = "Parsing" if self._extractor else "Encoding"
        with (
            files.atomic(path) as scratch,
            progress_bar(f"{verb} {name}", len(examples), "rows") as bar,
        ):
            try:
                with tf.io.TFRecordWriter(str(scratch)) as writer:
                    for chunk in chunks(examples, _EXAMPLES_AT_ONCE, lambda e: e.texts):
                        encoded = featurizer.encode([example.texts for example in chunk])
                        for example, features in zip(chunk, encoded, strict=True):
                            writer.write(self._serialize(example, features))
                            parts = {part for text in features.texts for part in text.parts}
                            tally["labelled"] += example.answer is not None
                            tally["truncated"] += features.truncated
                            for group, members in GROUPS.items():
                                tally[f"empty_{group}"] += parts.isdisjoint(members)
                        bar.update(len(chunk))
            except tf.errors.OpError as error:
                raise files.write_error(path, OSError(error.message.rpartition("; ")[2])) from error
        return SplitCounts(rows=len(examples), sha256=files.file_sha256(path), **tally)

    def _serialize(self, example: Example, encoded: Encoded) -> bytes:
        record = tf.train.Example()
        features = record.features.feature
        for suffix, (ids, segments, parts) in zip(SUFFIXES, encoded.sequences, strict=False):
            padding = (
                [0] * (self.recipe.max_seq_length - len(ids)) * (self.recipe.padding != "none")
            )
            lists = {
                "input_ids": ids,
                "input_mask": [1] * len(ids),
                "segment_ids": segments,
                "part_ids": parts,
            }
            lists |= {
                f"{g}_mask": [int(p in members) for p in parts] for g, members in GROUPS.items()
            }
            for key, values in lists.items():
                features[key + suffix].int64_list.value.extend([*values, *padding])
        features["example_id"].int64_list.value.append(example.id)
        features["truncated"].int64_list.value.append(int(encoded.truncated))
        label_ids, score = self._dataset.question.to_record(example.answer)
        features["label_ids"].int64_list.value.extend(label_ids)
        if score is not None:
            features["score"].float_list.value.append(score)
        serialized: bytes = record.SerializeToString(deterministic=True)
        return serialized
