"""The part of a model folder that an encoder needs, and the checks that the folder is whole."""

import json
import os
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.text import tokenizer_files
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.text.vocabulary import Vocabulary

WEIGHTS_FILE = "model.safetensors"
MODEL_FILE = "model.json"
MODEL_FORMAT_VERSION = 4
_OWN_CHECKSUM = "description_checksum"  # Since version 3.
_TAIL = 32  # Bytes. The file ends in a kernel, whose last weights are never all zero.


def damaged(path: Path, symptom: str) -> SpebertError:
    return SpebertError(f"{path} is damaged: {symptom}. Restore it from a copy.")


def write_description(folder: Path, description: dict[str, Any]) -> None:
    """Writes `model.json`, with its version and a checksum of what it says."""
    checksum = files.fingerprint(json.loads(json.dumps(description)))  # As it will be read.
    versioned = {"format_version": MODEL_FORMAT_VERSION, **description, _OWN_CHECKSUM: checksum}
    files.write_json(folder / MODEL_FILE, versioned)


def read_description(folder: Path) -> dict[str, Any]:
    """`model.json`, checked, with its `encoder` read."""
    path = folder / MODEL_FILE
    version, stored = files.read_with_version(path, MODEL_FORMAT_VERSION)
    checksum = stored.pop(_OWN_CHECKSUM, None)
    if (checksum or version >= 3) and checksum != files.fingerprint(stored):
        raise damaged(path, "it has been changed since it was written")
    if version >= 2 and not isinstance(stored.get("checksums"), dict):
        raise damaged(path, "it lists no checksums")
    try:
        return stored | {"encoder": EncoderConfig.from_json(stored["encoder"])}
    except (AttributeError, KeyError, TypeError) as error:
        raise damaged(path, repr(error)) from error


def checked_vocabulary(folder: Path, do_lower_case: bool | None = None) -> Vocabulary:
    """Checks all of a model folder's files, and returns its tokenizer."""
    stored = read_description(folder)
    if do_lower_case is None:
        do_lower_case = stored.get("do_lower_case")
    if "checksums" not in stored:
        vocabulary = tokenizer_files.read_version_1(folder / VOCAB_FILE, bool(do_lower_case))
        _check_version_1(folder, vocabulary, stored["encoder"])
        return vocabulary
    for name, checksum in stored["checksums"].items():
        if not (folder / name).is_file():
            raise damaged(folder, f"it has no {name}")
        if files.file_sha256(folder / name) != checksum:
            raise damaged(folder / name, f"it does not match its checksum in {MODEL_FILE}")
    vocabulary = tokenizer_files.read_vocabulary(folder / TOKENIZER_FILE, folder, do_lower_case)
    return vocabulary.with_prompt(stored.get("prompt", ""))


def _check_version_1(folder: Path, vocabulary: Vocabulary, config: EncoderConfig) -> None:
    """It has no checksums, so this looks for what an unfinished copy leaves."""
    path, count = folder / VOCAB_FILE, len(vocabulary.listed)
    # A vocabulary may be somewhat shorter than its table; the run's checksum settles the matter.
    if count != config.vocab_size and vocabulary.checksum != (recorded := _run_checksum(folder)):
        if recorded or not config.vocab_size / 2 < count < config.vocab_size:
            raise damaged(path, f"it has {count:,} tokens for {config.vocab_size:,} embeddings")
        if not path.read_bytes().endswith(b"\n"):
            raise damaged(path, "it stops in the middle of a line")
    weights = folder / WEIGHTS_FILE
    if weights.is_file() and weights.stat().st_size > _TAIL:
        with weights.open("rb") as file:
            file.seek(-_TAIL, os.SEEK_END)
            if not any(file.read()):
                raise damaged(weights, "it ends in zeros")


def _run_checksum(folder: Path) -> str | None:
    """The vocabulary's checksum in the run that holds this model folder, if one does."""
    try:
        run = files.read_json(folder.absolute().parent / "config.json")
        return str(run["encoder"]["vocabulary"]) if folder.absolute().name == "model" else None
    except (SpebertError, KeyError, TypeError):
        return None
