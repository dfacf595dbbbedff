"""What every format checks: the place that it goes to, and its answers against the model's."""

import contextlib
import fnmatch
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.models.stored.seen import SEEN_FILE
from spebert_tf.models.stored.spec import HeadSpec

PROBES = (
    "The grain was terrible.",
    "",
    "I didn't love the café, sadly 🙂 这部电影很好",
    "long words " * 300,
)
# By the file that marks an export of ours, the others that it may hold.
_OURS = {
    "assets.extra/spebert.json": "saved_model.pb fingerprint.pb variables assets assets.extra",
    "export.json": "export.json model.json tokenizer.json vocab.txt model.onnx* head_*.onnx* "
    "references.npy",
}


def claimed(folder: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
    return files.claimed(folder, lambda: check_target(folder, overwrite))


def check_target(folder: Path, overwrite: bool, *, flag: str = "export_dir") -> None:
    if folder.is_file():
        raise SpebertError(f"--{flag}={folder} is a file. Choose a new folder.")
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    foreign = set(present)
    for marker, patterns in _OURS.items():
        if (folder / marker).is_file():
            for pattern in ("README.md", SEEN_FILE, *patterns.split()):
                foreign -= set(fnmatch.filter(present, pattern))
    if foreign:
        raise SpebertError(
            f"--{flag}={folder} holds other files ({some(sorted(foreign), 3)}). Choose a new "
            "folder."
        )
    if present and not overwrite:
        raise SpebertError(f"--{flag}={folder} already holds an export. Pass --overwrite.")


def probes_for(head: HeadSpec) -> list[tuple[str, ...]]:
    return list(zip(*[PROBES, PROBES[::-1]][: 1 + head.is_pair], strict=True))


def check_close(
    name: str, answer: np.ndarray, expected: np.ndarray, head: HeadSpec | None = None
) -> None:
    low, high = (head and head.score_range) or (0, 1)
    if answer.shape != expected.shape or not np.allclose(
        answer, expected, rtol=5e-3, atol=5e-3 * (high - low)
    ):
        raise SpebertError(
            f"The export's {name} gives {some(answer.flat)}, where the model gives "
            f"{some(expected.flat)}. Nothing was written; please report this."
        )
