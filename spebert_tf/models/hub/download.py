"""Fetches an encoder's files from the Hugging Face hub into the cache, all from one commit."""

import contextlib
import logging
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.models.hub import families, sentence_modules
from spebert_tf.models.hub.pickles import PICKLE_FILE
from spebert_tf.models.hub.presets import PRESETS
from spebert_tf.models.hub.stored import WEIGHTS_FILE
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE

_log = logging.getLogger(__name__)
_RECEIPT = "hub.json"  # Written last, when the folder has everything but the weights.
_FORMAT_VERSION = 1
_SETTINGS = re.compile(
    r"(tokenizer_config|added_tokens|modules|sentence_bert_config|config_sentence_transformers"
    r"|spebert|\d+_\w+/config)\.json"
)


class _FetchError(SpebertError):
    """The hub is out of reach, or refuses."""


def hub_folder(hub_name: str) -> Path:
    """The cache's folder for `owner/name` or `owner/name@revision`."""
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?", hub_name):
        raise SpebertError(
            f"--bert_model={hub_name} is not a preset ({', '.join(PRESETS)}), a hub name or a "
            "folder that exists."
        )
    repository, at, revision = hub_name.partition("@")
    name = repository.replace("/", "--") + at + urllib.parse.quote(revision, safe="")
    return cache.home() / "encoders" / name


def commit_of(folder: Path) -> str | None:
    """The commit that a folder of our cache, or of Hugging Face's, came from."""
    if folder.parent.name == "snapshots":
        return folder.name
    if (folder / _RECEIPT).is_file():
        return str(files.read_versioned(folder / _RECEIPT, _FORMAT_VERSION)["commit"])
    note = folder / ".cache/huggingface/download/config.json.metadata"  # huggingface_hub's own.
    return note.read_text().partition("\n")[0] if note.is_file() else None


def licence_of(hub_name: str) -> str | None:
    """As the model's card stated it when it was fetched."""
    receipt = hub_folder(hub_name) / _RECEIPT
    stated = files.read_json(receipt).get("license") if receipt.is_file() else None
    return stated if isinstance(stated, str) else None


def fetch_description(hub_name: str) -> Path:
    """Returns a folder with all but the weights, and uses the network only if there is none."""
    folder = hub_folder(hub_name)
    if _is_described(folder):
        return folder
    try:
        _fetch_description(hub_name)
    except _FetchError:
        if not (config := _in_hub_cache(hub_name, "config.json")):
            raise
        _log.warning(
            "Cannot fetch %s, so using as much of it as another program left in %s",
            hub_name, config.parent,
        )  # fmt: skip
        return config.parent
    return folder


def _fetch_description(hub_name: str) -> None:
    with _repository(hub_name) as (info, names, fetch):
        if "config.json" not in names:
            raise SpebertError(f"{hub_name} is not a transformers model: it has no config.json.")
        families.read_config(fetch("config.json"), hub_name)
        for name in filter(_SETTINGS.fullmatch, names):
            fetch(name)
        for name in (TOKENIZER_FILE, VOCAB_FILE):
            if name in names:
                fetch(name)
        receipt = {"format_version": _FORMAT_VERSION, "commit": info.sha}
        receipt["license"] = info.card_data and info.card_data.license
        files.write_json(hub_folder(hub_name) / _RECEIPT, receipt)


def fetch_weights(hub_name: str, module: str = "") -> Path:
    """Fetches the weights of the encoder, or of the sentence encoder's module in this folder."""
    choices = [(Path(module) / name).as_posix() for name in (WEIGHTS_FILE, PICKLE_FILE)]
    for name in choices:
        if (hub_folder(hub_name) / name).is_file():
            return hub_folder(hub_name) / name
    for name in choices:
        if cached := _in_hub_cache(hub_name, name):
            return cached
    _log.info("Fetching the weights of %s", hub_name)
    with _repository(hub_name) as (_, names, fetch):
        if not (present := [name for name in choices if name in names]):
            raise SpebertError(f"{hub_name} has no {' or '.join(choices)}.")
        return Path(fetch(present[0]))


def _in_hub_cache(hub_name: str, name: str) -> Path | None:
    """A file of Hugging Face's own cache, from the commit that our other files came from."""
    import huggingface_hub

    repository, _, revision = hub_name.partition("@")
    found = huggingface_hub.try_to_load_from_cache(
        repository, name, revision=commit_of(hub_folder(hub_name)) or revision or None
    )
    return Path(found) if isinstance(found, str) else None


def _is_described(folder: Path) -> bool:
    """Release 1 wrote no receipt: it fetched `vocab.txt` last, and only one module's settings."""
    return (folder / _RECEIPT).is_file() or (
        (folder / VOCAB_FILE).is_file() and sentence_modules.are_described(folder)
    )


@contextlib.contextmanager
def _repository(hub_name: str) -> Iterator[tuple[Any, list[str], Any]]:
    """Yields what the hub says of a commit, its files' names, and a function that fetches one."""
    import huggingface_hub.errors  # Slow to import, and needless once the cache is filled.

    folder = hub_folder(hub_name)
    repository, _, revision = hub_name.partition("@")

    def fetch(name: str) -> Path:
        return Path(
            huggingface_hub.hf_hub_download(repository, name, revision=info.sha, local_dir=folder)
        )

    try:
        with cache.building(folder):
            info = huggingface_hub.HfApi().model_info(
                repository, revision=commit_of(folder) or revision or None, timeout=60
            )
            yield info, [file.rfilename for file in info.siblings], fetch
    except SpebertError:
        raise
    except Exception as error:  # The hub's errors share no base class with its HTTP library's.
        if isinstance(error, OSError) and error.errno and error.filename:
            raise files.write_error(folder, error) from error
        # The library words a refused or unreachable file alike, and keeps the reason as the cause.
        is_vague = isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError)
        reason = " ".join(str((is_vague and error.__cause__) or error).split())
        raise _FetchError(
            f"Cannot fetch {hub_name} from the Hugging Face hub: "
            f"{reason.rstrip('.') or type(error).__name__}."
            f"{suggestion(hub_name, PRESETS, '--bert_model=')} Check the name and the network, or "
            "give --bert_model a folder that transformers saved."
        ) from error
