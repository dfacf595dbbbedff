"""A model folder's description and tokenizer, with checksums of all its files."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from spebert_tf.core import files
from spebert_tf.hub import stored
from spebert_tf.hub.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.model_folder.checks import check_spec
from spebert_tf.model_folder.spec import ModelSpec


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
        **dataclasses.asdict(spec),
        "prompt": vocabulary.prompt,
        "checksums": {name: files.file_sha256(folder / name) for name in (*texts, *weight_files)},
    }
    # Last, because a folder is not a model until it has this file.
    stored.write_description(folder, description)
