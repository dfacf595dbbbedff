"""The graphs of runs and encoders, built once and kept in the cache."""

import contextlib
import dataclasses
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError
from spebert_tf.models.onnx.model import write_encoder
from spebert_tf.models.onnx.runtime import GRAPH_FILE
from spebert_tf.models.stored.model import StoredModel

FORMAT_VERSION = 1
_DESCRIPTION = "graph.json"
_MOST_KEPT = 8  # Each is as large as its encoder.


@contextlib.contextmanager
def encoder_graph(model: StoredModel) -> Iterator[Path]:
    """The graph's file, to be opened in the block. Models that differ only in heads share it."""
    folder = cache.private("graphs") / _key(model)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(cache.building(folder))
            if not _is_whole(folder):
                _build(model, folder)
            os.utime(folder, ns=(time.time_ns(),) * 2)  # The file system's own clock is coarser.
            _remove_least_used(folder.parent)
        except (SpebertError, OSError):  # A server's home is often read-only.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "graph")
            _build(model, folder)
        yield folder / GRAPH_FILE


def _key(model: StoredModel) -> str:
    """Changes with all that the graph is made from, the code that makes it included."""
    spec = dataclasses.replace(
        model.spec, heads=(), max_seq_length=0, pair_encoding="", prompts={}, normalize=False
    )
    weights = {k: v for k, v in model.checksums.items() if not k.startswith("heads.")}
    if question := model.spec.aspects:  # Its head is part of this graph.
        weights = {**model.checksums, "": repr((question.labels, model.vocabulary.prompt))}
    code = [files.file_sha256(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    special_ids = model.vocabulary.cls_id, model.vocabulary.sep_id
    return files.fingerprint([dataclasses.asdict(spec), weights, special_ids, code])[:32]


def _is_whole(folder: Path) -> bool:
    try:
        checksums = files.read_versioned(folder / _DESCRIPTION, FORMAT_VERSION)["checksums"]
        return all(files.file_sha256(folder / name) == own for name, own in checksums.items())
    except (SpebertError, OSError, KeyError):
        return False


def _build(model: StoredModel, folder: Path) -> None:
    with files.atomic(folder) as scratch:
        scratch.mkdir()
        write_encoder(model, scratch / GRAPH_FILE)
        checksums = {path.name: files.file_sha256(path) for path in scratch.iterdir()}
        description = {"format_version": FORMAT_VERSION, "checksums": checksums}
        files.write_json(scratch / _DESCRIPTION, description)


def _remove_least_used(root: Path) -> None:
    """A process that has opened a graph keeps it, even if its files go."""
    with contextlib.suppress(OSError):  # Another process may be removing them too.
        kept = sorted(root.glob("[!.]*"), key=lambda folder: -folder.stat().st_mtime)
        for folder in kept[_MOST_KEPT:]:
            files.remove(folder)
